"""Proofs for networks, beside published figures. PROOF_ROWS sets how many inputs are taken of each."""

import os
import resource

import torch
from common import main, row, table, timed, zoo

import jostle

# The percentage of 200 inputs that beta-CROWN proves (Wang et al. 2021).
PUBLISHED = {
    "cifar10_cnn_a_adv": 45.5,
    "cifar10_cnn_a_adv4": 46.5,
    "cifar10_cnn_a_mix": 42.0,
    "cifar10_cnn_a_mix4": 51.0,
}
HEADINGS = "Model", "Inputs", "Proved", "Unbroken", "Seconds"


def bounds(name, data, count, eps):
    x, y = (part[: int(os.environ.get("PROOF_ROWS", count))] for part in zoo.data(data))
    report, seconds = timed(lambda: jostle.evaluate(zoo.load(name), x, y, eps=eps, prove=10))
    return f"`{name}`", len(x), int(report.proved.sum()), int(report.robust.sum()), round(seconds)


def mnist():
    table("At 0.1", *HEADINGS)
    row(*bounds("mnist_wong_kolter", "mnist", 500, 0.1))


def cifar10():
    table("At 2/255, with 10 seconds for each input", *HEADINGS, "beta-CROWN proves")
    for name, share in PUBLISHED.items():
        row(*bounds(name, "cifar10_sdp", 200, 2 / 255), f"{share}%")


def too_large():
    import timm

    model, x = timm.create_model("resnet18").eval(), torch.rand(4, 3, 224, 224)
    table("ResNet-18 at 224x224", "prove", "Seconds", "Peak GB", "Reason")
    for prove in (False, True):
        report, seconds = timed(lambda prove=prove: jostle.evaluate(model, x, eps=1 / 255, budget=40, prove=prove))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        row(prove, round(seconds, 1), round(peak, 1), [f.summary for f in report.findings if f.cause == "no_proof"])


if __name__ == "__main__":
    main(__doc__, mnist, cifar10, too_large)
