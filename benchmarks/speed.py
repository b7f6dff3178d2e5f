"""Time and passes of `jostle.evaluate` with gradients: beside AutoAttack, and beside the bare model."""

import json
import statistics
import time
from dataclasses import replace

import torch
from common import SMOKE, Stopwatch, case, causes, few, in_new_process, main, named, needs, right, row, table, timed

# Each case is a model, its data, so many inputs, and eps.
CASES = {
    "mnist_cnn_a_adv": ("mnist_sdp", 200, 0.3),
    "mnist_lenet5_adv": ("mnist", 50, 0.3),
    "mnist_fc2": ("mnist", 200, 0.05),
    "mnist_fc4": ("mnist", 200, 0.05),
    "mnist_trades": ("mnist", 100, 0.3),
    "mnist_level_sets": ("mnist", 100, 0.3),
    "mnist_wong_kolter": ("mnist", 200, 0.1),
    "cifar10_cnn_a_adv": ("cifar10_sdp", 200, 2 / 255),
    "cifar10_cnn_a_adv4": ("cifar10_sdp", 200, 2 / 255),
    "cifar10_cnn_a_mix": ("cifar10_sdp", 200, 2 / 255),
    "cifar10_cnn_a_mix4": ("cifar10_sdp", 200, 2 / 255),
    "cifar10_resnet2b": ("cifar10", 200, 2 / 255),
    "cifar10_resnet4b": ("cifar10", 200, 2 / 255),
    "cifar10_vit_pgd": ("cifar10", 100, 2 / 255),
    "cifar10_sigmoid_adv": ("cifar10", 200, 2 / 255),
    "cifar10_groupsort": ("cifar10", 100, 2 / 255),
    "cifar10_resnet38_adv": ("cifar10", 30, 8 / 255),
}
DATA = "mnist_sdp", "cifar10_sdp"
IMAGENET = "imagenet_resnet18", "imagenet_mobilenetv3", "imagenet_convnext_atto", "imagenet_vit_tiny"


def loaded(name):
    data, count, eps = CASES[name]
    return *case(name, count, data), eps


def first_call(name, tool):
    """Print the processor time of a tool's import and first call, and what it found. This needs a fresh process."""
    model, x, y, eps = loaded(name)
    start = time.process_time()
    if tool == "jostle":
        import jostle

        report = jostle.evaluate(model, x, y, eps=eps)
        found, passes = report.adversarial, float(report.queries[report.robust].float().mean())
    else:
        from pyautoattack import AutoAttack

        found, passes = AutoAttack(model, eps=eps, seed=0).run_standard_evaluation(x, y)[0], None
    seconds = time.process_time() - start
    assert (found - x).abs().max() <= eps + 1e-6
    print(json.dumps([right(model, found, y), seconds, passes]))


def cold(name, tool):
    printed = in_new_process("import speed, sys; speed.first_call(*sys.argv[1:3])", name, tool, *["--smoke"] * SMOKE)
    return json.loads(printed.splitlines()[-1])


def beside_autoattack(name):
    theirs, their_seconds, _ = cold(name, "AutoAttack")
    ours, seconds, passes = cold(name, "jostle")
    ratio = their_seconds / seconds
    row(named(name), theirs, ours, round(their_seconds), seconds, round(ratio), f"{passes:.0f}")
    return ratio


@needs(*CASES, *DATA)
def autoattack():
    counts, times = ("Robust: AutoAttack", "jostle"), ("Seconds: AutoAttack", "jostle", "Ratio")
    table("The first call of a fresh process", "Model", *counts, *times, "Passes for a survivor")
    ratios = [beside_autoattack(name) for name in list(CASES)[: few(len(CASES), 1)]]
    row("Geometric mean", *[""] * 4, round(statistics.geometric_mean(ratios)), "")


@needs(*IMAGENET)
def imagenet():
    from pyautoattack import AutoAttack

    import jostle

    table("24 photos at 0.25/255", "Model", "Robust", "Passes for a survivor", "The 2 closest: APGD breaks", "Verdict")
    for name in IMAGENET:
        model, x, y = case(name, 24)
        report = jostle.evaluate(model, x, y, eps=0.25 / 255)
        survivors = report.robust.nonzero()[:, 0]
        with torch.no_grad():
            best_two = model(report.adversarial[survivors]).topk(2).values
        closest = survivors[(best_two[:, 0] - best_two[:, 1]).argsort()[:2]]
        peer = AutoAttack(model, eps=0.25 / 255, seed=0, version="custom", attacks=["apgd-ce", "apgd-t"])
        peer.apgd_targeted.n_target_classes = 2
        broken = len(closest) and len(closest) - right(
            model, peer.run_standard_evaluation(x[closest], y[closest])[0], y[closest]
        )
        row(named(name), len(survivors), f"{report.queries[survivors].float().mean():.0f}", broken, causes(report))


@needs("cifar10_cnn_a_mix", "mnist_fc2")
def outside_the_model():
    import jostle

    table("A warm run", "Model", "Inputs", "Seconds", "Share outside the model")
    for name, eps in (("cifar10_cnn_a_mix", 3 / 255), ("mnist_fc2", 0.05)):
        jostle.evaluate(*case(name, 10), eps=eps)
        for count in (10, 120, 1000):
            model, x, y = case(name, count)
            watch = Stopwatch(model)
            _, seconds = timed(jostle.evaluate, watch, x, y, eps=eps)
            row(named(name), count, seconds, f"{1 - watch.seconds / seconds:.0%}")


ABLATED = "mnist_lenet5_adv", "mnist_level_sets", "mnist_fc4", "mnist_cnn_a_adv", "cifar10_cnn_a_mix"


@needs(*ABLATED, *DATA)
def rounds():
    import jostle
    from jostle.evaluation.schedule import EFFORTS

    table("Robust inputs without one round of `standard`, summed over three seeds", "Left out", *map(named, ABLATED))
    whole, cases = EFFORTS["standard"], [loaded(name) for name in ABLATED]
    for number in (None, *range(1, len(whole.close_calls) + 1)):
        # A round that takes no pair does nothing, and leaves the others their places and their random draws.
        numbered = enumerate(whole.close_calls, 1)
        kept = [replace(one, margin_left=0) if place == number else one for place, one in numbered]
        EFFORTS["standard"] = replace(whole, close_calls=tuple(kept))
        counts = [
            sum(int(jostle.evaluate(model, x, y, eps=eps, seed=seed).robust.sum()) for seed in range(few(3, 1)))
            for model, x, y, eps in cases
        ]
        row("None" if number is None else f"Close calls {number}", *counts)
    EFFORTS["standard"] = whole


if __name__ == "__main__":
    main(__doc__, autoattack, imagenet, outside_the_model, rounds)
