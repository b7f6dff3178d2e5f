"""SPSA, Square and APGD beside torchattacks and pyautoattack."""

import torch
import torchattacks
from common import case, in_new_process, main, needs, referee, row, table
from drop_ins import cpu_timed, fooled

import jostle

SEEDS = (0, 1, 2)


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


@needs("mnist_fc2", "mnist_fc4", "mnist_cnn_a_adv")
def drop_in():
    columns = "Case", "Fooled: torchattacks", "jostle", "torchattacks, s", "Time ratio", "Without early stop"
    table("The same explicit settings", *columns)
    for name, count, eps, steps in (
        ("mnist_fc2", 100, 0.12, 20),
        ("mnist_fc4", 100, 0.12, 5),
        ("mnist_cnn_a_adv", 20, 0.3, 5),
    ):
        model, x, y = case(name, count)
        settings = eps, 0.01, 0.01, steps, 128, 64
        attacks = (
            torchattacks.SPSA(model, *settings),
            jostle.SPSA(model, *settings),
            jostle.SPSA(model, *settings, early_stop=False),
        )
        rounds = [[cpu_timed(attack, x, y) for attack in attacks] for _ in range(3)]
        counts = (fooled(model, adversarial, y) for adversarial, _ in rounds[0][:2])
        seconds = torch.tensor([[taken for _, taken in runs] for runs in rounds])
        ratios = (seconds[:, 1:] / seconds[:, :1]).median(0).values.tolist()
        row(f"`{name}`, {eps}, {count} images, {steps} steps", *counts, float(seconds[:, 0].median()), *ratios)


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


@needs("mnist_fc4", "cifar10_cnn_a_adv")
def square_and_apgd():
    from pyautoattack.autopgd_base import APGDAttack
    from pyautoattack.square import SquareAttack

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
    main(__doc__, published, drop_in, memory, square_and_apgd, accounting)
