"""Attacks on a model that returns only its label, one input at a time."""

import statistics
from contextlib import suppress

import numpy as np
import query_peers as peers
import torch
from common import main, named, needs, remembered, row, table
from query_cases import LABELS_L2, LABELS_LINF, LabelReferee, Spent, models_of

import jostle


def ours(ask, clean, label, setting):
    """Its own budget ends before the referee's."""
    seed = int(torch.randint(10**6, ()))
    jostle.attack(ask, clean, label, eps=setting.eps or None, norm=setting.norm, budget=setting.budget, seed=seed)


ATTACKS = {
    "jostle": ours,
    "HopSkipJump": peers.hop_skip_jump,
    "RayS": peers.rays,
    "CGBA": peers.cgba,
    "CGBA, half": peers.cgba_half,
}


def referees(setting, attack, model, x, y):
    torch.manual_seed(0)
    np.random.seed(0)
    for clean, label in zip(x[:, None], y[:, None]):
        referee = LabelReferee(model, clean, label, setting, stops=attack != "jostle")
        with suppress(Spent), torch.no_grad():
            ATTACKS[attack](referee, clean, label, setting)
        yield referee


def breakable(setting):
    model, x, y = setting.load()
    broken = ~jostle.evaluate(model, x, y, eps=setting.eps).robust
    return model, x[broken], y[broken]


@remembered
def first_successes(setting, attack):
    return torch.tensor([int(referee.first_success) for referee in referees(setting, attack, *breakable(setting))])


@remembered
def median_distances(setting, attack):
    found = [[one.distance_at(1000), one.distance_at(5000)] for one in referees(setting, attack, *setting.load())]
    return [statistics.median(distances) for distances in zip(*found)]


@needs(*models_of(*LABELS_LINF))
def linf():
    attacks = "jostle", "RayS", "HopSkipJump"
    table("Linf: inputs broken at 1,000 / 10,000 queries", "Case", "By gradients", *attacks, "jostle's share")
    for setting in LABELS_LINF:
        found = [first_successes(setting, attack) for attack in attacks]
        cells = (f"{(counts <= 1000).sum()} / {(counts <= setting.budget).sum()}" for counts in found)
        row(setting, len(found[0]), *cells, f"{(found[0] <= setting.budget).float().mean():.0%}")


@needs(*models_of(*LABELS_L2))
def l2():
    attacks = "jostle", "CGBA", "CGBA, half", "HopSkipJump"
    table("L2: median distance at 1,000 / 5,000 queries", "Model", "Inputs", "By gradients", *attacks)
    for setting in LABELS_L2:
        model, x, y = setting.load()
        cells = (" / ".join(f"{one:.2f}" for one in median_distances(setting, attack)) for attack in attacks)
        row(named(setting.model), len(x), jostle.evaluate(model, x, y, norm="l2").median_distance, *cells)


if __name__ == "__main__":
    main(__doc__, linf, l2)
