"""The search over transforms, beside a shuffled grid and random points that stop at their first success."""

import torch
from common import case, correct_only, main, named, remembered, row, table

import jostle
from jostle.domains.pictures.transforms.catalogue import TRANSFORMS
from jostle.domains.pictures.transforms.threat import TransformThreat
from jostle.domains.pictures.transforms.transform import Size
from jostle.threats.from_keywords import ball_threat

INPUTS = 60
# Each case is a model and its threat. The last two of each list were kept out of the tuning.
ROTATION_AND_SHIFT = [
    ("mnist_lenet5_clean", {"rotate": 20, "shift": 2}),
    ("cifar10_resnet2b", {"rotate": 10, "shift": 2}),
    ("cifar10_resnet20", {"rotate": 10, "shift": 2}),
    ("cifar10_vit_pgd", {"rotate": 30, "shift": 3}),
]
FIVE = {"rotate": 10, "brightness": 0.2, "contrast": 0.3, "saturation": 0.3, "hue": 0.1}
FIVE_TOGETHER = [
    (name, FIVE) for name in ("cifar10_resnet2b", "cifar10_cnn_a_mix", "cifar10_resnet20", "cifar10_vit_pgd")
]


def grid(limits):
    shifts = torch.linspace(-limits["shift"], limits["shift"], 5)
    return torch.cartesian_prod(torch.linspace(-limits["rotate"], limits["rotate"], 31), shifts, shifts)


def random_points(limits):
    return (2 * torch.rand(1000, 5, generator=torch.Generator().manual_seed(0)) - 1) * torch.tensor([*limits.values()])


@remembered
def peer(name, limits, points):
    """Return how many inputs the points break, and their expected queries when they are tried in random order."""
    model, x, y = case(name, INPUTS)
    x, y = correct_only(model, x, y)
    points = {"grid": grid, "random": random_points}[points](limits)
    transforms = {kind: TRANSFORMS[kind].limited_to(limit, Size(*x.shape[1:])) for kind, limit in limits.items()}
    threat = TransformThreat(transforms, ball_threat(x.shape, x.dtype, torch.inf))
    with torch.no_grad():
        answers = [
            torch.cat(
                [model(threat.apply(some, x, torch.full((len(some),), n))).argmax(1) for some in points.split(128)]
            )
            for n in range(len(x))
        ]
    successes = (torch.stack(answers) != y[:, None]).sum(1)
    expected = torch.where(successes > 0, (len(points) + 1) / (successes + 1), len(points))
    return int((successes > 0).sum()), float(expected.sum())


def compare(title, cases, points):
    table(title, "Model", "Right", "Broken: the peer", "jostle", "By labels", "Queries: the peer", "jostle", "Ratio")
    for name, limits in cases:
        model, x, y = case(name, INPUTS)
        x, y = correct_only(model, x, y)
        broken, queries = peer(name, limits, points)
        report = jostle.evaluate(model, x, y, threat=limits)
        by_labels = jostle.evaluate(lambda rows, model=model: model(rows).argmax(1), x, y, threat=limits)
        ours = int(report.queries.sum())
        counts = broken, int((~report.robust).sum()), int((~by_labels.robust).sum())
        row(named(name), len(x), *counts, round(queries), ours, queries / ours)


def rotation_and_shift():
    compare("Rotation with shift, beside a grid of 775 points", ROTATION_AND_SHIFT, "grid")


def five_together():
    compare("Five transforms together, beside 1,000 random points", FIVE_TOGETHER, "random")


if __name__ == "__main__":
    main(__doc__, rotation_and_shift, five_together)
