"""Estimate from scores what is still to be gained in a box, or in a ball other than Linf and L2.

A few values decide there, so a sample would miss them. Every value is moved to each of its two ends instead.
"""

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort
from jostle.evaluation.reach.leads import BEYOND_LINEAR, MOST_OPENING_QUERIES, Estimate, Leads, Probing

_CHECKS = 32
_FOR_INTERACTIONS = 1.25  # A gain that sums the effects of single values is multiplied by this.


def most_queries(values: int) -> int:
    return MOST_OPENING_QUERIES + 2 * values + _CHECKS


def measure(cohort: Cohort, point: Tensor) -> Probing[Estimate]:
    region = cohort.region
    leads = yield from Leads.around(cohort, point)
    places = torch.arange(point[0].numel(), device=point.device)

    def one_value(numbers: Tensor) -> Tensor:
        return numbers[None, :, None] == places

    down = yield from leads.changes_from_moving(one_value, region.low, len(places))
    up = yield from leads.changes_from_moving(one_value, region.high, len(places))
    gain = _gain_in_a_sparse_ball(leads, down, up) if region.sparse else torch.maximum(down, up).clamp(min=0).sum(1)
    surprise = yield from _largest_surprise(leads, down, up)
    distance = leads.distance(_FOR_INTERACTIONS * gain + surprise.clamp(min=0))
    has_moved = torch.cat([down, up, surprise[:, None]], 1).flatten(1).any(1)
    distance = torch.where(has_moved, distance / BEYOND_LINEAR, torch.nan)
    return Estimate(distance, is_linear=torch.zeros_like(has_moved))


def _gain_in_a_sparse_ball(leads: Leads, down: Tensor, up: Tensor) -> Tensor:
    region = leads.cohort.region
    width = (region.high - region.low).flatten(1)[..., None]
    gains = []
    for slopes in torch.where(width > 0, (up - down) / width, 0).nan_to_num(0).unbind(2):
        best = region.clean + region.steepest(slopes.view_as(region.clean))
        gains.append(((best - leads.point).flatten(1) * slopes).sum(1))
    return torch.stack(gains, 1).clamp(min=0).float()


def _largest_surprise(leads: Leads, down: Tensor, up: Tensor) -> Probing[Tensor]:
    """Return the most by which a random corner of the ball gained more than the sum of its values' effects."""
    cohort, region = leads.cohort, leads.cohort.region
    random = cohort.random.for_rows(slice(None), purpose=1)
    surprises = []
    for _ in range(_CHECKS):
        corner = region.clean + region.steepest(random.normal(*cohort.shape).to(region.clean))
        moves, change = yield from leads.changes(corner.clamp(region.low, region.high)[:, None])
        foretold = torch.zeros_like(change)
        for end, effects in ((region.low, down), (region.high, up)):
            shares = (moves / (end - leads.point)[:, None]).nan_to_num(0, 0, 0).clamp(0, 1)
            foretold += shares.flatten(2).float() @ effects
        surprises.append(change - foretold)
    return torch.cat(surprises, 1).amax(1)
