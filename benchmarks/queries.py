"""Queries to success: the default attack beside Square, plain SPSA, HopSkipJump and RayS."""

import statistics
from dataclasses import replace
from pathlib import Path

import query_peers as peers
import torch
from common import Stopwatch, defences, in_new_process, main, remembered, row, table, timed, zoo
from query_cases import LABELS_ONLY, MAIN, NEVER, OTHER_THREATS, Case, Referee

import jostle
from jostle.attacks import memory

WINDOWS = (0.05, 0.3, 0.8)
ARMS = memory.Settings().arms


def without(*sources):
    return {"arms": {name: weights for name, weights in ARMS.items() if name not in sources}}


PARTS = {
    "The belief": without("belief"),
    "Its smooth prior": {"smoothness": 0},
    "Its memory of covariance": {"memory": 1},
    "Following several rivals": {"rivals": 1},
    "Choosing moves by their gain": {"adapt": False},
    "Flat windows": without("flat"),
    "Waves": without("wave"),
    "Moves from other inputs": without("peer", "kin", "example"),
}
ABLATED = {part.lower(): memory.method(settings=memory.Settings(**off)) for part, off in PARTS.items()}


def seeds(setting):
    return (0, 1, 2) if setting.model != "imagenet_resnet18" and setting not in OTHER_THREATS else (0,)


@remembered
def ours(setting, method, seed, defence=None, surrogate=None):
    model, x, y = setting.load()
    judge = Referee(defences.Defended(model, getattr(defences, defence)) if defence else model, x, y, setting)
    guide = {None: None, "plain": model, "random": zoo.MODELS.get(setting.model, lambda: None)()}[surrogate]
    goal = {"target": y} if setting.targeted else {"y": y}
    result = jostle.attack(
        judge, x, **goal, eps=setting.eps, norm=setting.norm, budget=setting.budget, seed=seed, surrogate=guide,
        method=ABLATED.get(method, method),
    )  # fmt: skip
    if defence == "labels_only":  # its probes lie far out, where the referee would charge another input
        return torch.where(result.success, result.queries, NEVER)
    return judge.first_success


def runs(function, setting, *args):
    return torch.stack([function(setting, *args, seed) for seed in seeds(setting)])


def cost(counts, breakable, setting):
    return float(counts[:, breakable].clamp(max=setting.budget).float().mean())


def broken(counts, *budgets):
    return " / ".join(f"{(counts <= budget).sum() / len(counts):.0f}" for budget in budgets)


def contest(setting, *others):
    """Our counts, Square's at the window that was best on the first seed, that window, and the breakable inputs."""
    auto, squares = runs(ours, setting, "auto"), {p: peers.square(setting, p, 0)[None] for p in WINDOWS}
    white_box = ours(replace(setting, budget=110 if "resnet" in setting.model else 1000), "apgd", 0)[None]
    breakable = (torch.cat([auto, white_box, *squares.values(), *others]) < NEVER).any(0)
    window = min(WINDOWS, key=lambda p: cost(squares[p], breakable, setting))
    square = runs(peers.square, setting, window)
    return auto, square, window, breakable | (square < NEVER).any(0)


def against_square(title, settings):
    columns = "Breakable", "Cost: jostle", "Square (`p_init`)", "Ratio", "Broken at 100 / 1,000 / budget: jostle"
    table(title, "Case", *columns, "Square")
    ratios = []
    for setting in settings:
        auto, square, window, breakable = contest(setting)
        mine, theirs = (cost(counts, breakable, setting) for counts in (auto, square))
        marks = (broken(counts, 100, 1000, setting.budget) for counts in (auto, square))
        ratios.append(theirs / mine)
        row(setting, int(breakable.sum()), round(mine), f"{theirs:.0f} ({window})", ratios[-1], *marks)
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}")


def scores():
    against_square("Linf, untargeted", MAIN)


def other_threats():
    against_square("Targeted, and L2", OTHER_THREATS)


def plain_spsa():
    table("Plain SPSA, one seed", "Case", "Cost: jostle", "SPSA", "Ratio")
    for setting in MAIN[:-1]:
        spsa = ours(setting, "spsa", 0)[None]
        auto, _, _, breakable = contest(setting, spsa)
        mine, theirs = (cost(counts, breakable, setting) for counts in (auto, spsa))
        row(setting, round(mine), round(theirs), theirs / mine)


def labels():
    table("Labels only: inputs broken at 1,000 / 5,000 queries, one seed", "Case", "jostle", "HopSkipJump", "RayS")
    for setting in LABELS_ONLY:
        rays = broken(peers.plain_rays(setting)[None], 1000, 5000) if setting.norm == "linf" else "Linf only"
        found = ours(setting, "auto", 0, "labels_only"), peers.hop_skip_jump(setting, 0)
        row(setting, *(broken(counts[None], 1000, 5000) for counts in found), rays)


def surrogate():
    table("`cifar10_resnet20` behind JPEG, 8/255, 100 inputs, 1,000 queries", "Surrogate", "Cost", "Ratio")
    setting = Case("cifar10_resnet20", 8 / 255, 100, 1000)
    torch.manual_seed(0)
    found = {kind: ours(setting, "auto", 0, "jpeg", kind)[None] for kind in (None, "plain", "random")}
    breakable = (found[None][0] > 1) & (torch.cat(list(found.values())) < NEVER).any(0)
    for kind, counts in found.items():
        mine = cost(counts, breakable, setting)
        row(kind or "none", mine, mine / cost(found[None], breakable, setting))


def parts():
    settings = [replace(MAIN[number], budget=1000) for number in (0, 2, 3, 4)]
    table("Cost without one part, over the cost with it; 1,000 queries, one seed", "Part", *settings)
    found = [{part: ours(setting, part, 0)[None] for part in ("auto", *map(str.lower, PARTS))} for setting in settings]
    for part in PARTS:
        cells = []
        for setting, counts in zip(settings, found):
            breakable = (torch.cat(list(counts.values())) < NEVER).any(0)
            cells.append(cost(counts[part.lower()], breakable, setting) / cost(counts["auto"], breakable, setting))
        row(part, *cells)


_MEMORY = """
import torch, jostle
from common import added_memory, zoo
model, x = zoo.load("imagenet_resnet18"), torch.rand(1000, 3, 224, 224)
model(x[:8])
print(added_memory(jostle.attack, model, x, eps=1e-4, budget=4))
"""


def overhead():
    table("The attack's own time, over the model's", "Case", "Ratio")
    for setting in (MAIN[2], MAIN[5]):
        model, x, y = setting.load()
        watch = Stopwatch(model)
        _, seconds = timed(jostle.attack, watch, x, y, eps=setting.eps, budget=setting.budget)
        row(setting, seconds / watch.seconds - 1)
    megabytes = int(in_new_process(_MEMORY))
    print(f"\nPeak memory above the data and model, 1,000 ImageNet-sized inputs, with the result: {megabytes} MB")


def plot():
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(2, 3, figsize=(10, 5.4), sharey=True, layout="constrained")
    for panel, setting in zip(panels.flat, MAIN):
        auto, square, _, breakable = contest(setting)
        curves = {"jostle": auto, "Square, best window size": square}
        if "imagenet" not in setting.model:
            curves["Plain SPSA"] = ours(setting, "spsa", 0)[None]
        queries = torch.logspace(0, torch.tensor(setting.budget).log10(), 100)
        for (name, counts), colour in zip(curves.items(), ("#0b6bcb", "#d9730d", "#777777")):
            shares = 100 * (counts[:, breakable, None] <= queries).float().mean((0, 1))
            panel.semilogx(queries, shares, label=name, color=colour)
        panel.set_title(str(setting).replace("`", ""), fontsize=10)
        panel.grid(alpha=0.25)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("Queries", fontsize=10)
    figure.supylabel("Broken, % of the inputs that some attack breaks", fontsize=10)
    figure.savefig(Path(__file__).resolve().parents[1] / "docs" / "queries.png", dpi=100)


if __name__ == "__main__":
    main(__doc__, scores, other_threats, plain_spsa, labels, surrogate, parts, overhead, plot)
