"""SPSA, Square and APGD beside torchattacks and pyautoattack."""

import torch
import torchattacks
from common import Stopwatch, case, in_new_process, main, needs, referee, row, table, timed
from pyautoattack.autopgd_base import APGDAttack
from pyautoattack.square import SquareAttack

import jostle

SEEDS = (0, 1, 2)


def fooled(model, adversarial, y):
    return int((model(adversarial).argmax(1) != y).sum())


def seeded(attack, x, y, seed=0):
    torch.manual_seed(seed)
    return attack(x, y)


@needs("mnist_lenet5_clean", "mnist_lenet5_adv")
def published():
    table("SPSA on LeNet-5, eps 0.3, first 100 images", "Run", "Fooled")
    model, x, y = case("mnist_lenet5_clean", 100)
    for library in (jostle, torchattacks):
        row(f"clean model, {library.__name__} defaults", fooled(model, seeded(library.SPSA(model, eps=0.3), x, y), y))
    model, x, y = case("mnist_lenet5_adv", 100)
    weak = jostle.attack(model, x, y, eps=0.3, method="apgd", budget=310).success
    found = seeded(jostle.SPSA(model, 0.3, 0.01, 0.01, 1000, 128), x[weak], y[weak])
    row(
        f"robust model, published settings, on the {int(weak.sum())} images that APGD breaks",
        fooled(model, found, y[weak]),
    )


@needs("mnist_fc2", "mnist_cnn_a_adv", "cifar10_resnet20")
def drop_in():
    columns = "Case", "Fooled: torchattacks", "jostle", "without early stop", "torchattacks, s", "Time ratio"
    table("The same explicit settings", *columns, "without early stop", "Share in the model")
    for name, count, eps, steps in (
        ("mnist_fc2", 100, 0.12, 100),
        ("mnist_cnn_a_adv", 50, 0.3, 50),
        ("cifar10_resnet20", 20, 8 / 255, 10),
    ):
        model, x, y = case(name, count)
        settings, watch = (eps, 0.01, 0.01, steps, 128, 64), Stopwatch(model)
        attacks = (
            torchattacks.SPSA(model, *settings),
            jostle.SPSA(model, *settings),
            jostle.SPSA(watch, *settings, False),
        )
        found, (peer, early, full) = zip(*(timed(seeded, attack, x, y) for attack in attacks))
        counts = (fooled(model, adversarial, y) for adversarial in found)
        row(f"`{name}`, {count} images, {steps} steps", *counts, peer, early / peer, full / peer, watch.seconds / full)


_MEMORY = """
import sys, torch, jostle, torchattacks
from common import added_memory
library, count, samples = sys.modules[sys.argv[1]], *map(int, sys.argv[2:])
model, x = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 10)), torch.rand(count, 3, 32, 32)
attack, y = library.SPSA(model, 1e-5, 0.01, 0.01, 1, samples), model(x).argmax(1)
print(added_memory(attack, x, y))
"""


@needs()
def memory():
    table(
        "Peak memory above the data, MB (the result is 12 MB per 1,000 inputs)",
        "Inputs",
        "Samples",
        "jostle",
        "torchattacks",
    )
    for count, samples in ((100, 128), (1000, 128), (10, 128), (10, 8192)):
        used = (int(in_new_process(_MEMORY, name, count, samples)) for name in ("jostle", "torchattacks"))
        row(count, samples, *used)


@needs("mnist_fc2")
def targeted():
    table("Targets reached, `mnist_fc2` at 0.3, 100 images, 30 steps", "Mode", "jostle", "torchattacks, by label")
    model, x, y = case("mnist_fc2", 100)
    for mode in ("by_function", "random", "least_likely", "by_label"):
        ours, theirs = (library.SPSA(model, 0.3, 0.01, 0.01, 30, 64) for library in (jostle, torchattacks))
        getattr(ours, f"set_mode_targeted_{mode}")(*[lambda _, y: (y + 1) % 10] * (mode == "by_function"), quiet=True)
        theirs.set_mode_targeted_by_label(quiet=True)
        labels = (y + 5) % 10 if mode == "by_label" else y
        targets = seeded(ours.get_target_label, x, labels)
        row(mode, *(100 - fooled(model, seeded(*run), targets) for run in ((ours, x, labels), (theirs, x, targets))))


@needs("mnist_fc4", "cifar10_cnn_a_adv")
def square_and_apgd():
    table("Inputs fooled of 200, for three seeds", "Case", "Attack", "jostle", "pyautoattack")
    for name, eps in (("mnist_fc4", 0.05), ("cifar10_cnn_a_adv", 4 / 255)):
        model, x, y = case(name, 200)
        for method, budget, peer in (
            ("square", 1000, lambda seed, m=model, e=eps: SquareAttack(m, eps=e, n_queries=998, seed=seed)),
            ("apgd", 103, lambda seed, m=model, e=eps: APGDAttack(m, eps=e, n_iter=100, seed=seed)),
        ):
            ours = [jostle.attack(model, x, y, eps=eps, method=method, budget=budget, seed=seed) for seed in SEEDS]
            theirs = [fooled(model, peer(seed).perturb(x, y), y) for seed in SEEDS]
            row(f"`{name}`", f"{method}, {budget} queries", [int(result.success.sum()) for result in ours], theirs)


@needs("mnist_fc2")
def accounting():
    columns = "Method", "`.queries`", "Referee", "Rows out of range", "Largest batch"
    table("`mnist_fc2` at 0.05, 50 images, `batch_size=32`", *columns)
    model, x, y = case("mnist_fc2", 50)
    for method in ("spsa", "square", "apgd"):
        judge = referee.Referee(model, x, y, 0.05)
        result = jostle.attack(judge, x, y, eps=0.05, method=method, budget=500, batch_size=32)
        row(method, int(result.queries.sum()), int(judge.queries.sum()), judge.rows_out_of_range, judge.largest_batch)


if __name__ == "__main__":
    main(__doc__, published, drop_in, memory, targeted, square_and_apgd, accounting)
