"""adv-lib's minimum-norm attacks, each with 1,000 steps, and AttackBench's optimality."""

import bisect
import math
import sys
from unittest.mock import MagicMock

import torch
from common import case, correct_only, few, remembered
from torch import nn

from jostle.goals import Aim

STEPS, INPUTS = few(1000, 100), 40
ORDERS = {"linf": math.inf, "l2": 2, "l1": 1, "l0": 0}
_BISECTIONS = 10
_PEERS_SLACK = 1e-4  # they end on the boundary, and rounding may undo a success


def _adv_lib():
    """Only one section needs this package, so the others run without it."""
    sys.modules.setdefault("visdom", MagicMock())  # adv-lib imports it for plots that are not drawn here
    import adv_lib.attacks.auto_pgd

    return adv_lib.attacks


def _apgd(model, x, y, norm):
    values, order = x[0].numel(), ORDERS[norm]
    largest = {"linf": 0.6, "l2": 6, "l1": 100}[norm] / (1 if values < 1000 else 3)
    steps = {"binary_search_steps": _BISECTIONS, "n_iter": STEPS // _BISECTIONS}
    return _adv_lib().auto_pgd.minimal_apgd(model, x, y, order, largest, use_large_reps=norm == "l1", **steps)


def _fmn(model, x, y, norm):
    return _adv_lib().fmn(model, x, y, ORDERS[norm], steps=STEPS, α_init=10 if norm == "linf" else 1)


PEERS = {
    "FMN": (tuple(ORDERS), _fmn),
    "DDN": (("l2",), lambda model, x, y, norm: _adv_lib().ddn(model, x, y, steps=STEPS, levels=None)),
    "PDPGD": (tuple(ORDERS), lambda model, x, y, norm: _adv_lib().pdpgd(model, x, y, ORDERS[norm], num_steps=STEPS)),
    "sigma-zero": (("l0",), lambda model, x, y, norm: _adv_lib().sigma_zero(model, x, y, num_steps=STEPS)),
    "APGD": (("linf", "l2", "l1"), _apgd),
}


class Passes(nn.Module):
    """Counts rows on their way forward, and again on their way back."""

    def __init__(self, model):
        super().__init__()
        self.model, self.passes = model.eval(), 0

    def forward(self, x):
        scores = self.model(x)
        self._count(x)
        if scores.requires_grad:
            scores.register_hook(self._count)
        return scores

    def _count(self, rows):
        self.passes += len(rows)


def distance_case(name, norm):
    """In L0 the inputs are flattened, so that jostle counts values as the peers do, and not pixels."""
    model, x, y = case(name, 2 * INPUTS)
    x, y = (part[:INPUTS] for part in correct_only(model, x, y))
    return (
        (nn.Sequential(nn.Unflatten(1, x.shape[1:]), model).eval(), x.flatten(1), y) if norm == "l0" else (model, x, y)
    )


def measured(model, x, y, points, norm, slack=0.0):
    """Infinite where a point is out of bounds, or does not fool the model."""
    with torch.no_grad():
        fooled = (Aim.LEAVE.margin(model(points), y) > -slack) & (points == points.clamp(0, 1)).flatten(1).all(1)
    lengths = torch.linalg.vector_norm((points.double() - x.double()).flatten(1), ORDERS[norm], dim=1)
    return torch.where(fooled, lengths, math.inf)


@remembered
def peer_distances(name, norm, peer):
    """With the passes for each input."""
    model, x, y = distance_case(name, norm)
    torch.manual_seed(0)
    counted = Passes(model)
    points = PEERS[peer][1](counted, x.clone(), y, norm).detach()
    return measured(model, x, y, points, norm, _PEERS_SLACK), counted.passes / len(x)


def optimality(distances, best):
    """For inputs that are all classified correctly."""
    largest = best[best.isfinite()].max()
    return float((largest - distances.clamp(max=largest)).sum() / (largest - best.clamp(max=largest)).sum())


_SWAP_STEPS, _SWAP_DIVISORS = (50, 200, 500, 1000, 2000, 4000, 6000, 8000), (2, 4, 5, 6, 8, 10, 12, 15, 20)


@torch.no_grad()
def sparse_rs(model, x, y, pixels, budget, seed):
    """Croce et al. 2022: hold so many pixels at corners of the colour cube, and swap a falling share for fresh ones."""
    random, flat = torch.Generator().manual_seed(seed), x.flatten(2)

    def corners(rows, count):
        return torch.randint(2, (rows, flat.shape[1], count), generator=random).to(x.dtype)

    def margins(rows, places, colours):
        points = flat[rows].scatter(2, places[:, None].expand_as(colours), colours)
        return Aim.LEAVE.margin(model(points.view(-1, *x.shape[1:])), y[rows])

    places = torch.rand(len(x), flat.shape[2], generator=random).topk(pixels, 1).indices
    colours = corners(len(x), pixels)
    best = margins(torch.arange(len(x)), places, colours)
    for step in range(1, budget):
        if not len(rows := (best <= 0).nonzero()[:, 0]):
            return
        count = max(1, int(0.3 / _SWAP_DIVISORS[bisect.bisect_left(_SWAP_STEPS, 10_000 * step / budget)] * pixels))
        leaving = torch.rand(len(rows), pixels, generator=random).topk(count, 1).indices
        fresh = (
            torch.rand(len(rows), flat.shape[2], generator=random).scatter(1, places[rows], -1).topk(count, 1).indices
        )
        new_places = places[rows].scatter(1, leaving, fresh)
        new_colours = colours[rows].scatter(
            2, leaving[:, None].expand(-1, flat.shape[1], -1), corners(len(rows), count)
        )
        found = margins(rows, new_places, new_colours)
        better = found > best[rows]
        kept = rows[better]
        places[kept], colours[kept], best[kept] = new_places[better], new_colours[better], found[better]
