"""`estimated_floor` for models that can only be called, beside the figure that gradients give."""

import statistics

from common import case, main, row, sealed, table

import jostle

# Model, norm, eps, inputs and budget. Each is tried with scores and with labels.
CALIBRATION = [
    ("cifar10_cnn_a_adv", "linf", 4 / 255, 50, 3000),
    ("cifar10_cnn_a_adv", "l2", 0.5, 50, 3000),
    ("cifar10_cnn_a_mix", "linf", 2 / 255, 50, 3000),
    ("mnist_fc2", "linf", 0.04, 50, 3000),
    ("mnist_fc2", "l2", 0.8, 50, 3000),
    ("mnist_cnn_a_adv", "linf", 0.3, 50, 3000),
]
HELD_OUT = [
    ("cifar10_resnet2b", "linf", 3 / 255, 50, 3000),
    ("cifar10_cnn_a_mix4", "l2", 0.4, 50, 3000),
    ("cifar10_cnn_a_adv4", "linf", 6 / 255, 40, 8000),
    ("mnist_fc4", "linf", 0.05, 50, 3000),
    ("mnist_fc4", "l2", 1.0, 40, 8000),
    ("mnist_wong_kolter", "linf", 0.14, 50, 3000),
]


def ranges(title, cases):
    table(title, "Case", "Replies", "Inputs", "With gradients", "Estimated floor", "Figure")
    covered, widths = [], []
    for name, norm, eps, count, budget in cases:
        model, x, y = case(name, count)
        truth = jostle.evaluate(model, x, y, eps=eps, norm=norm).robust_accuracy
        for replies, answer in (("scores", model), ("labels", lambda rows, model=model: model(rows).argmax(1))):
            effort = "quick" if budget <= 3000 else "standard"
            report = jostle.evaluate(sealed(answer), x.numpy(), y, eps=eps, norm=norm, budget=budget, effort=effort)
            covered.append(report.estimated_floor <= truth + 1e-9)
            widths.append(100 * (report.robust_accuracy - report.estimated_floor))
            shares = (round(count * share) for share in (truth, report.estimated_floor, report.robust_accuracy))
            row(f"`{name}`, {norm} {eps:.3g}, budget {budget}", replies, count, *shares)
    print(f"\nCovered: {sum(covered)} of {len(covered)}. Mean width: {statistics.mean(widths):.1f} points.")


def calibration():
    ranges("Robust inputs: the cases that it was fitted on", CALIBRATION)


def held_out():
    ranges("Robust inputs: cases that it was not fitted on", HELD_OUT)


if __name__ == "__main__":
    main(__doc__, calibration, held_out)
