"""`estimated_floor` for models that can only be called, beside the figure that gradients give."""

import statistics
from typing import NamedTuple

from common import SMOKE, case, few, main, needs, remembered, row, sealed, table

import jostle

INPUTS = few(50, 2)
LABEL_BUDGET = few(3000, 300)
SCORE_BUDGET = 300 if SMOKE else None  # None is the default budget.

# Each case is a model, a norm and an eps.
TUNING = [
    ("cifar10_cnn_a_adv", "linf", 4 / 255),
    ("cifar10_cnn_a_mix", "l2", 0.5),
    ("cifar10_resnet2b", "linf", 3 / 255),
    ("cifar10_resnet2b", "l2", 0.4),
    ("cifar10_vit_pgd", "linf", 2 / 255),
    ("cifar10_sigmoid_adv", "linf", 3 / 255),
    ("cifar10_sigmoid_adv", "l2", 0.4),
    ("mnist_fc2", "linf", 0.04),
    ("mnist_fc2", "l2", 0.8),
    ("mnist_fc4", "linf", 0.04),
    ("mnist_cnn_a_adv", "linf", 0.3),
    ("mnist_cnn_a_adv", "l2", 1.5),
]
HELD_OUT = [
    ("cifar10_cnn_a_mix4", "l2", 0.4),
    ("cifar10_cnn_a_adv4", "linf", 6 / 255),
    ("cifar10_groupsort", "linf", 3 / 255),
    ("cifar10_groupsort", "l2", 0.4),
    ("mnist_wong_kolter", "linf", 0.14),
    ("mnist_wong_kolter", "l2", 1.5),
]


class Result(NamedTuple):
    """The first three are counts of robust inputs."""

    by_gradients: int
    floor: int
    figure: int
    queries: int  # This is the mean over the inputs.


@remembered
def robust_by_gradients(name, norm, eps):
    return int(jostle.evaluate(*case(name, INPUTS), eps=eps, norm=norm, prove=False).robust.sum())


def by_calls(name, norm, eps, replies):
    model, x, y = case(name, INPUTS)
    if replies == "scores":
        report = jostle.evaluate(sealed(model), x.numpy(), y, eps=eps, norm=norm, budget=SCORE_BUDGET)
    else:
        labels = sealed(lambda rows: model(rows).argmax(1))
        report = jostle.evaluate(labels, x.numpy(), y, eps=eps, norm=norm, budget=LABEL_BUDGET)
    floor, figure = round(INPUTS * report.estimated_floor), int(report.robust.sum())
    return Result(robust_by_gradients(name, norm, eps), floor, figure, round(report.queries.mean()))


def ranges(title, cases, replies):
    columns = "Case", "By gradients", "Estimated floor", "Figure", "Queries for an input"
    table(f"Robust inputs of {INPUTS}, by {replies}: {title}", *columns)
    results = []
    for name, norm, eps in cases:
        results.append(by_calls(name, norm, eps, replies))
        row(f"`{name}`, {norm} {eps:.3g}", *results[-1])
    excess = [100 * (one.floor - one.by_gradients) / INPUTS for one in results]
    width = statistics.mean(100 * (one.figure - one.floor) / INPUTS for one in results)
    print(
        f"\nThe floor is at or under the figure from gradients in {sum(points <= 0 for points in excess)} of "
        f"{len(results)}, and at most {max(0, *excess):.0f} points above it. Mean width: {width:.1f} points. "
        f"Mean queries for an input: {statistics.mean(one.queries for one in results):,.0f}."
    )


@needs(*(name for name, _, _ in TUNING))
def scores():
    ranges("the cases that it was tuned on", TUNING, "scores")


@needs(*(name for name, _, _ in TUNING))
def labels():
    ranges("the cases that it was tuned on", TUNING, "labels")


@needs(*(name for name, _, _ in HELD_OUT))
def held_out_scores():
    ranges("held-out models", HELD_OUT, "scores")


@needs(*(name for name, _, _ in HELD_OUT))
def held_out_labels():
    ranges("held-out models", HELD_OUT, "labels")


if __name__ == "__main__":
    main(__doc__, scores, labels, held_out_scores, held_out_labels)
