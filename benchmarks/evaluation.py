"""`jostle.evaluate` beside AutoAttack and plain PGD: strength, and defences that mask."""

import torch
import torchattacks
from common import case, causes, defences, main, needs, remembered, right, row, sealed, table, zoo

import jostle

VERIFIED = "mnist_fc2", "mnist_fc4", "cifar10_resnet2b", "cifar10_resnet4b", "mnist_cnn_a_adv"
DEFENDED = {"cifar10_cnn_a_adv": 4 / 255, "mnist_fc2": 0.05}


def mean_right(model, x, y, draws):
    return sum(right(model, x, y) for _ in range(draws)) / draws


def auto_attack(model, x, y, eps, version="standard", attacks=None):
    from pyautoattack import AutoAttack

    chosen = {"version": "custom", "attacks": attacks} if attacks else {"version": version}
    return AutoAttack(model, eps=eps, seed=0, **chosen).run_standard_evaluation(x, y)[0]


def plain_pgd(model, x, y, eps):
    torch.manual_seed(0)
    try:
        return right(model, torchattacks.PGD(model, eps, eps / 8, 20)(x, y), y)
    except RuntimeError:
        return "fails"


@needs(*VERIFIED, *(f"{name}_verdicts" for name in VERIFIED))
def ground_truth():
    table("Inputs broken, by their verifier's verdict", "Model", "Proved robust", "Attackable")
    for name in VERIFIED:
        truth, model = zoo.ground_truth(name), zoo.load(name)
        eps = torch.as_tensor(truth["eps"]).view(-1, 1, 1, 1)
        broken = ~jostle.evaluate(model, truth["x"], truth["y"], eps=eps).robust
        groups = (broken[torch.as_tensor(truth["status"] == status)] for status in ("robust", "attackable"))
        row(f"`{name}`", *(f"{int(group.sum())} of {len(group)}" for group in groups))


@needs(*zoo.MODELS)
def plain_models():
    table("The plain models, 100 inputs each", "Model", "eps", "Robust", "Verdict")
    for name in zoo.MODELS:
        eps = 0.05 if "fc" in name else 0.3 if "mnist" in name else 2 / 255
        report = jostle.evaluate(*case(name, 100), eps=eps)
        row(f"`{name}`", f"{eps:.3g}", int(report.robust.sum()), causes(report))


def defended(name, defence):
    model, x, y = case(name, 200)
    return defences.Defended(model, getattr(defences, defence)) if defence else model, x, y


@remembered
def rivals(name, defence):
    """Robust counts: plain PGD, AutoAttack, and AutoAttack's examples for the plain model."""
    model, x, y = defended(name, defence)
    eps, draws = DEFENDED[name], 100 if defence == "noisy" else 1
    version, attacks = "rand" if defence == "noisy" else "standard", ["square"] if defence == "jpeg" else None
    found = auto_attack(model, x, y, eps, version, attacks) if defence else plain_examples(name)
    return (
        plain_pgd(model, x, y, eps),
        mean_right(model, found, y, draws),
        mean_right(model, plain_examples(name), y, draws),
    )


@remembered
def plain_examples(name):
    return auto_attack(*case(name, 200), DEFENDED[name])


@needs(*DEFENDED)
def masking():
    columns = "PGD", "AutoAttack", "Transfer", "jostle", "Its verdict"
    for name, eps in DEFENDED.items():
        table(f"Robust inputs of 200: `{name}` at {eps:.3g}", "Defence", *columns)
        for defence in (None, *defences.SAME_DECISIONS, *defences.NEW_DECISIONS):
            if defence == "jpeg" and "mnist" in name:
                continue
            model, x, y = defended(name, defence)
            report, (pgd, *others) = jostle.evaluate(model, x, y, eps=eps), rivals(name, defence)
            ours = f"{200 * report.robust_accuracy:.0f}"
            if defence == "noisy":
                low, high = (200 * end for end in report.interval)
                ours += f" ({low:.0f} to {high:.0f}; recount {mean_right(model, report.adversarial, y, 100):.0f})"
            row(defence or "none", pgd, *map(round, others), ours, causes(report))


@needs("cifar10_cnn_a_adv")
def labels_only():
    """The defence changes no answer, so no more inputs are robust than AutoAttack leaves on the plain model."""
    name = "cifar10_cnn_a_adv"
    model, x, y = defended(name, "labels_only")
    pgd, auto, transfer = rivals(name, "labels_only")
    report = jostle.evaluate(model, x, y, eps=DEFENDED[name])
    title = f"Robust accuracy of `{name}` behind `labels_only`, on 200 inputs at 4/255"
    table(title, "At most", "PGD", "AutoAttack", "jostle", "Verdict")
    counts = transfer, pgd, auto, int(report.robust.sum())
    row(*(f"{count / len(x):.1%}" for count in counts), causes(report))


@needs(*DEFENDED)
def masking_sealed():
    table("Robust inputs of 200, when the model can only be called", "Model", "Defence", "jostle", "Its verdict")
    for name, eps in DEFENDED.items():
        for defence in (None, "saturated", "reshaped", "labels_only"):
            model, x, y = defended(name, defence)
            report = jostle.evaluate(sealed(model), x.numpy(), y, eps=eps)
            row(f"`{name}`", defence or "none", int(report.robust.sum()), causes(report))


if __name__ == "__main__":
    main(__doc__, ground_truth, plain_models, masking, labels_only, masking_sealed)
