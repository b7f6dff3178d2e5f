"""Queries to success by scores: the default attack beside Square and plain SPSA."""

import os
import statistics
from dataclasses import replace
from pathlib import Path

import query_peers as peers
import torch
from common import Stopwatch, in_new_process, main, named, remembered, row, table, timed, zoo
from query_cases import HELD_OUT, L2, MAIN, MODERN, NEVER, RESNET50, TARGETED, Referee

import jostle
from jostle.attacks.scores import memory

SEEDS = tuple(range(int(os.environ.get("BENCHMARK_SEEDS", 1))))
ARMS = memory.SearchSettings().arms


def without(*sources):
    return {"arms": {name: weights for name, weights in ARMS.items() if name not in sources}}


PARTS = {
    "The sweep": {"sweep": False},
    "Learning its order": {"learn_order": False},
    "The belief": without("belief", "wide"),
    "Its smooth prior": {"smoothness": 0},
    "Its memory of covariance": {"memory": 1},
    "Following several rivals": {"rivals": 1},
    "Choosing moves by their gain": {"adapt": False},
    "The input's own detail": without("soften"),
    "Flat windows": without("flat"),
    "Waves": without("wave"),
    "Moves from other inputs": without("peer", "same_class", "example"),
}
ABLATED = {part: memory.method(settings=memory.SearchSettings(**off)) for part, off in PARTS.items()}


def refereed(setting, model, x, y, **keywords):
    judge, goal = Referee(model, x, y, setting), {"target" if setting.targeted else "y": y}
    jostle.attack(judge, x, **goal, eps=setting.eps, norm=setting.norm, budget=setting.budget, **keywords)
    return judge.first_success


@remembered
def ours(setting, method, seed):
    return refereed(setting, *setting.load(), method=method, seed=seed)


@remembered
def alone(setting, seed):
    """Each input in a call of its own. Those that no other attack has broken are left out."""
    (model, x, y), breakable = setting.load(), contest(setting)[3]
    counts = torch.full((len(x),), NEVER)
    for index in breakable.nonzero():
        counts[index] = refereed(setting, model, x[index], y[index], seed=1000 * seed + int(index))
    return counts


def white_box(setting):
    return ours(replace(setting, budget=110 if "resnet" in setting.model else 1000), "apgd", 0) < NEVER


def runs(function, setting, *args):
    return torch.stack([function(setting, *args, seed) for seed in SEEDS])


def cost(counts, breakable, setting):
    return float(counts[:, breakable].clamp(max=setting.budget).float().mean())


def broken(counts, *budgets):
    return " / ".join(f"{(counts <= budget).sum() / len(counts):.0f}" for budget in budgets)


def contest(setting, *others):
    """Our counts, Square's at the window that was best on the first seed, that window, and the breakable inputs."""
    auto, squares = runs(ours, setting, "auto"), {p: peers.square(setting, p, 0)[None] for p in setting.windows}
    breakable = (torch.cat([auto, *squares.values(), *others]) < NEVER).any(0) | white_box(setting)
    window = min(setting.windows, key=lambda p: cost(squares[p], breakable, setting))
    square = runs(peers.square, setting, window)
    return auto, square, window, breakable | (square < NEVER).any(0)


def against_square(title, settings, singly=True):
    columns = "Breakable", "Square's cost (`p_init`)", "Together: cost, ratio", "Alone"
    table(title, "Case", *columns, "Broken at 100 / 1,000 / budget: Square", "Together", "Alone")
    ratios = []
    for setting in settings:
        auto, square, window, breakable = contest(setting)
        mine = [auto, runs(alone, setting)] if singly else [auto]
        theirs, *costs = (cost(counts, breakable, setting) for counts in (square, *mine))
        ratios.append([theirs / one for one in costs])
        cells = (f"{one:.0f}, {theirs / one:.2f}" for one in costs)
        marks = (broken(counts, 100, 1000, setting.budget) for counts in (square, *mine))
        row(setting, int(breakable.sum()), f"{theirs:.0f} ({window})", *cells, *marks)
    row("Geometric mean", "", "", *map(statistics.geometric_mean, zip(*ratios)))


def scores():
    against_square("Linf, untargeted", MAIN)


def held_out():
    against_square("Further models that no tuning has seen", HELD_OUT)


def modern_models():
    against_square("Models that are not small ReLU networks", MODERN)


def l2():
    against_square("L2", L2, singly=False)


def targeted():
    against_square("Targeted", [TARGETED], singly=False)


def resnet50():
    table(f"{RESNET50}, each input alone", "Attack", "Inputs", "Broken", "Cost", "Median queries")
    model, x, y = RESNET50.load()
    found = {f"Square, `p_init` {window}": peers.square(RESNET50, window, 0) for window in RESNET50.windows}
    for name, surrogate in {"jostle": None, "jostle, with ResNet-18": zoo.load("imagenet_resnet18")}.items():
        each = [refereed(RESNET50, model, x[n, None], y[n, None], surrogate=surrogate, seed=n) for n in range(len(x))]
        found[name] = torch.cat(each)
    for name, counts in found.items():
        spent = counts.clamp(max=RESNET50.budget).float()
        row(name, len(x), int((counts < NEVER).sum()), float(spent.mean()), int(spent.median()))


def plain_spsa():
    table("Plain SPSA, one seed", "Case", "Cost: jostle", "SPSA", "Ratio")
    for setting in MAIN[:5]:
        spsa = ours(setting, "spsa", 0)[None]
        auto, _, _, breakable = contest(setting, spsa)
        mine, theirs = (cost(counts, breakable, setting) for counts in (auto, spsa))
        row(setting, round(mine), round(theirs), theirs / mine)


def surrogate():
    table("With a surrogate, one seed", "Case", "Surrogate", "Cost", "Over the cost without", "Median queries")
    for setting, names in (
        (replace(MAIN[0], budget=1000), ("cifar10_cnn_a_adv", "cifar10_resnet2b", "cifar10_cnn_a_mix")),
        (replace(MAIN[4], budget=1000), ("mnist_fc4", "mnist_fc2")),
        (replace(HELD_OUT[1], budget=1000), ("cifar10_resnet4b", "cifar10_resnet2b")),
    ):
        found = {name: refereed(setting, *setting.load(), surrogate=name and zoo.load(name)) for name in (None, *names)}
        breakable = white_box(setting) | (torch.stack(list(found.values())) < NEVER).any(0)
        for name, counts in found.items():
            mine, unaided = (cost(one[None], breakable, setting) for one in (counts, found[None]))
            row(setting, named(name) if name else "none", mine, mine / unaided, int(counts[breakable].median()))


def parts():
    """Only the inputs that gradients break are attacked, since the others would take nearly all of the time."""
    settings = [replace(setting, inputs=100, budget=1000) for setting in (MAIN[0], MAIN[3], MAIN[6], L2[0])]
    table("Cost without one part, over the cost with it; 1,000 queries, three seeds", "Part", *settings, "Mean")

    def mean_cost(setting, method):
        (model, x, y), breakable = setting.load(), breakable_in[setting]
        counts = [refereed(setting, model, x[breakable], y[breakable], method=method, seed=seed) for seed in range(3)]
        return float(torch.cat(counts).clamp(max=setting.budget).float().mean())

    breakable_in = {setting: white_box(setting) for setting in settings}
    whole = {setting: mean_cost(setting, memory.method()) for setting in settings}
    for part, method in ABLATED.items():
        ratios = [mean_cost(setting, method) / whole[setting] for setting in settings]
        row(part, *ratios, statistics.geometric_mean(ratios))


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
        curves = {"jostle, together": auto, "jostle, alone": runs(alone, setting), "Square, best window size": square}
        queries = torch.logspace(0, torch.tensor(setting.budget).log10(), 100)
        for (name, counts), colour in zip(curves.items(), ("#0b6bcb", "#74b3ef", "#d9730d")):
            shares = 100 * (counts[:, breakable, None] <= queries).float().mean((0, 1))
            panel.semilogx(queries, shares, label=name, color=colour)
        panel.set_title(str(setting).replace("`", "").replace(" †", ""), fontsize=10)
        panel.grid(alpha=0.25)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("Queries", fontsize=10)
    figure.supylabel("Broken, % of the inputs that some attack breaks", fontsize=10)
    figure.savefig(Path(__file__).resolve().parents[1] / "docs" / "queries.png", dpi=100)


if __name__ == "__main__":
    main(__doc__, scores, held_out, modern_models, l2, targeted, resnet50, plain_spsa, surrogate, parts, overhead, plot)
