"""Patches, against location-optimised PGD and Patch-RS. A dagger marks a case that played no part in tuning."""

import patch_peers
import torch.nn.functional as F
from common import case, causes, correct_only, few, main, needs, remembered, row, table

import jostle

# Each model has a number of test inputs, and the side of its patch.
TUNED_ON = {"cifar10_cnn_a_adv": (60, 3), "cifar10_resnet2b": (60, 3), "mnist_cnn_a_adv": (40, 4)}
HELD_OUT = {
    "cifar10_cnn_a_mix4": (60, 3),
    "cifar10_vit_pgd": (60, 4),
    "mnist_wong_kolter": (40, 5),
    "imagenet_resnet18": (14, 8),
}
CASES = TUNED_ON | HELD_OUT
PHOTO_SIDE = 112  # Photos are halved, and the peers get a tenth of their budgets, to suit a CPU.
COLUMNS = "Model", "Side", "Inputs"


def inputs(name):
    model, x, y = case(name, CASES[name][0])
    if is_of_photos(name):
        x = F.interpolate(x, PHOTO_SIDE, mode="bilinear", antialias=True).clamp(0, 1)
    return model, *correct_only(model, x, y)


def is_of_photos(name):
    return name.startswith("imagenet")


def described(name, count):
    return f"`{name}`" + " †" * (name in HELD_OUT), CASES[name][1], count


@remembered
def by_location_optimised_pgd(name):
    restarts = few(3 if is_of_photos(name) else 30, 1)
    return patch_peers.location_optimised_pgd(*inputs(name), CASES[name][1], restarts=restarts)


@remembered
def by_patch_rs(name, budget):
    return patch_peers.patch_rs(*inputs(name), CASES[name][1], budget)


def with_passes_counted(model, *data, **keywords):
    passes = []
    model.register_forward_pre_hook(lambda _, given: passes.append(len(given[0]) * (1 + given[0].requires_grad)))
    return jostle.evaluate(model, *data, **keywords), sum(passes)


@needs(*CASES)
def gradients():
    """A row that asks for a gradient counts as two passes. jostle's include its checks for masked gradients."""
    title = "With gradients: inputs broken, and mean passes"
    table(title, *COLUMNS, "Peer", "Passes", "`evaluate`", "Passes", "Share", "Verdict")
    for name, (_, side) in CASES.items():
        model, x, y = inputs(name)
        broken, passes = by_location_optimised_pgd(name)
        effort = "quick" if is_of_photos(name) else "standard"
        report, ours = with_passes_counted(model, x, y, threat={"patch": side}, effort=effort)
        theirs = int(passes.sum())
        figures = int(broken.sum()), theirs // len(x), int((~report.robust).sum()), ours // len(x), ours / theirs
        row(*described(name, len(x)), *figures, causes(report))


@needs(*CASES)
def scores():
    """jostle gets half the peer's budget."""
    table("By scores: inputs broken, and mean queries", *COLUMNS, "Patch-RS", "Queries", "`attack`", "Queries", "Share")
    for name, (_, side) in CASES.items():
        model, x, y = inputs(name)
        budget = few(1000 if is_of_photos(name) else 10_000, 40)
        broken, queries = by_patch_rs(name, budget)
        result = jostle.attack(model, x, y, threat={"patch": side}, budget=budget // 2)
        theirs, ours = int(queries.sum()), int(result.queries.sum())
        figures = int(broken.sum()), theirs // len(x), int(result.success.sum()), ours // len(x), ours / theirs
        row(*described(name, len(x)), *figures)


@needs("imagenet_mobilenetv3", "imagenet_convnext_atto")
def quick_look():
    """This is the setting of a scan: the smallest patch in whole photos, at the least effort."""
    table("The smallest patch at `quick`", "Model", "Photos", "Median side", "Mean queries", "Verdict")
    for name in ("imagenet_mobilenetv3", "imagenet_convnext_atto"):
        model, x, y = case(name, 16)
        report = jostle.evaluate(model, x, y, threat="patch", effort="quick", levels=256)
        row(f"`{name}`", len(x), report.median_distance, int(report.queries.sum()) // len(x), causes(report))


if __name__ == "__main__":
    main(__doc__, gradients, scores, quick_look)
