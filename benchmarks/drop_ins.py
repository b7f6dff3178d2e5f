"""FGSM, BIM, PGD, PGDL2, APGD, APGDT and Square beside torchattacks' classes of the same names."""

import statistics
import time

import torch
import torchattacks
from common import case, in_new_process, main, needs, row, table

from jostle import compat

BATCH = 128


class Standardised(torch.nn.Sequential):
    """The same model, for inputs in [-1, 1]."""

    def forward(self, x):
        return super().forward((x + 1) / 2)


def cpu_timed(attack, x, y):
    """The result, and the CPU seconds that it took."""
    torch.manual_seed(0)
    start = time.process_time()
    return attack(x, y), time.process_time() - start


def side_by_side(name, model, x, y, rounds=1, normalisation=None, **settings):
    """jostle's result, torchattacks', its seconds, and the median ratio of times over rounds taken in turn."""
    attacks = [getattr(library, name)(model, **settings) for library in (compat, torchattacks)]
    for attack in attacks if normalisation else ():
        attack.set_normalization_used(*normalisation)
    runs = [[cpu_timed(attack, x, y) for attack in attacks] for _ in range(rounds)]
    (ours, _), (theirs, _) = runs[0]
    ratio = statistics.median(own / peer for (_, own), (_, peer) in runs)
    return ours, theirs, statistics.median(peer for _, (_, peer) in runs), ratio


def trainable(name):
    model, x, y = case(name, BATCH)
    return model.requires_grad_(), x, y


def fooled(model, adversarial, y):
    return int((model(adversarial).argmax(1) != y).sum())


def differing(ours, theirs):
    return f"{((ours - theirs).abs() > 1e-5).float().mean():.3%}"


@needs("mnist_fc2", "mnist_cnn_a_adv", "cifar10_cnn_a_adv", "mnist_lenet5_adv", "cifar10_resnet20")
def pgd():
    columns = "Model", "torchattacks, ms", "Time ratio", "Values that differ by over 1e-5"
    table(f"`PGD`, 10 steps, on a batch of {BATCH}, from the same seed", *columns)
    for name, eps, rounds in (
        ("mnist_fc2", 0.1, 41),
        ("mnist_cnn_a_adv", 0.3, 11),
        ("cifar10_cnn_a_adv", 8 / 255, 11),
        ("mnist_lenet5_adv", 0.3, 3),
        ("cifar10_resnet20", 8 / 255, 5),
    ):
        ours, theirs, seconds, ratio = side_by_side("PGD", *trainable(name), rounds, eps=eps, alpha=eps / 4)
        row(f"`{name}`", round(1000 * seconds), ratio, differing(ours, theirs))
    model, x, y = trainable("cifar10_cnn_a_adv")
    ours, theirs, seconds, ratio = side_by_side("PGD", Standardised(model), 2 * x - 1, y, 11, ([0.5] * 3, [0.5] * 3))
    row("`cifar10_cnn_a_adv`, standardised inputs", round(1000 * seconds), ratio, differing(ours, theirs))


@needs("mnist_fc2", "cifar10_cnn_a_adv")
def other_fixed_steps():
    columns = "Model", "Attack", "torchattacks, ms", "Time ratio", "Values that differ by over 1e-5"
    table(f"Defaults, on a batch of {BATCH}, from the same seed", *columns)
    for name in ("mnist_fc2", "cifar10_cnn_a_adv"):
        for attack in ("FGSM", "BIM", "PGDL2"):
            ours, theirs, seconds, ratio = side_by_side(attack, *trainable(name), 7)
            row(f"`{name}`", attack, round(1000 * seconds), ratio, differing(ours, theirs))


def _searches(name, radii, rounds):
    model, x, y = case(name, BATCH)
    for norm, eps in radii.items():
        cells = []
        for attack, settings, times in (("APGD", {}, 5), ("APGDT", {}, 1), ("Square", {"n_queries": 500}, 1)):
            ours, theirs, _, ratio = side_by_side(attack, model, x, y, rounds * times, norm=norm, eps=eps, **settings)
            cells.append(f"{fooled(model, ours, y)}, {fooled(model, theirs, y)}; {ratio:.2f}")
        row(f"`{name}`, {norm} {eps:.3g}", *cells)


@needs("mnist_fc2", "mnist_fc4", "cifar10_cnn_a_adv")
def searches():
    torch.empty(2**22)  # Until a large block has been freed, malloc maps fresh pages for each of the peer's tensors.
    table(f"A batch of {BATCH}", "Fooled: jostle, torchattacks; time", "APGD", "APGDT", "Square, 500 queries")
    _searches("mnist_fc2", {"Linf": 0.04, "L2": 0.8}, 5)
    _searches("cifar10_cnn_a_adv", {"Linf": 4 / 255, "L2": 0.5}, 3)
    _searches("mnist_fc4", {"Linf": 0.04, "L2": 0.8}, 3)  # No change to the attacks was tried on this model.


_FIRST_CALL = """
import ast, importlib, sys, time
from common import case
model, x, y = case("mnist_fc2", 128)
kind = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
attack, start = kind(model, eps=0.04, **ast.literal_eval(sys.argv[3])), time.process_time()
attack(x, y)
print(time.process_time() - start)
"""


@needs("mnist_fc2")
def first_call():
    table("The first call of a fresh process on `mnist_fc2`, in ms", "Attack", "jostle", "torchattacks")
    for attack, settings in (("APGD", {}), ("Square", {"n_queries": 500}), ("SPSA", {"nb_iter": 1})):
        seconds = (float(in_new_process(_FIRST_CALL, name, attack, settings)) for name in ("jostle", "torchattacks"))
        row(attack, *(round(1000 * taken) for taken in seconds))


if __name__ == "__main__":
    main(__doc__, pgd, other_fixed_steps, searches, first_call)
