"""With no radius, every query that fools the model is an example, and the nearest is kept."""

import math

import torch
from torch import Tensor

from jostle.engine.judge import DRAWS, SINGLE_ATTACK, Judge, is_allowed
from jostle.engine.meter import QueryMeter
from jostle.engine.outcomes import Status
from jostle.engine.rounding import LUCKY_ROUNDING

REAL_GAIN = 0.95  # of the distance before, for an attack to have done better and not just polished
_THIN_GAIN = 0.997  # the same, for a success within rounding of the boundary to replace a clear one
_FRAGILE_GAIN = 0.75  # the same, where the model's rounding is coarse enough for another batch to undo the success
_FIRST_DRAWS = 3  # of a random model. Most lucky points fail in these
_STEP_BACK = 1.01  # from the input, for a point that a fresh call did not confirm


def clearly_nearer(meter: QueryMeter, before: Tensor) -> Tensor:
    """Return the rows whose distance has fallen from `before` by more than polish or lucky rounding could take off."""
    outcomes, rounding = meter.outcomes, meter.oracle.state.rounding
    share = torch.full_like(before, REAL_GAIN)
    if rounding:
        clean_margins = meter.goal.aim.margin(outcomes.clean_scores, outcomes.labels).abs()
        share -= LUCKY_ROUNDING * rounding / (clean_margins + LUCKY_ROUNDING * rounding)
    return (outcomes.distance < torch.where(before.isinf(), before, share * before)).nonzero()[:, 0]


class NearestKeeper:
    """For one task. What it keeps is unconfirmed until `settle`, which may go back to the last good example."""

    def __init__(self, judge: Judge, finder: str, budget: int) -> None:
        self._judge, self._meter, self._finder, self._budget = judge, judge.meter, finder, budget
        self._outcomes = judge.meter.outcomes
        self._before = self._outcomes.mapped(torch.clone)

    def consider(self, rows: Tensor, points: Tensor, margins: Tensor, scores: Tensor) -> Tensor:
        """One row for each point. Returns the margins, lowered where a random model was fooled only by luck."""
        judge, outcomes = self._judge, self._outcomes
        attackable = (outcomes.status[rows] == Status.OPEN) | (outcomes.status[rows] == Status.BROKEN)
        hits = ((margins > 0) & attackable).nonzero()[:, 0]
        if not len(hits):
            return margins
        owners, found = rows[hits], points[hits].to(outcomes.best.dtype)
        distance = judge.threat.distance(found, judge.x[owners], outcomes.index[owners])
        worth = self._handicapped(distance, margins[hits])
        wanted = self._handicapped(outcomes.distance[owners], outcomes.margin[owners])
        wanted *= torch.where(judge.is_clear(margins[hits], scores[hits]), 1, _THIN_GAIN)
        chosen = _least_of_each(owners, torch.where(worth < wanted, worth, math.inf), len(outcomes))
        if self._meter.oracle.state.random:
            confirmed, lowest = self._most_draws_fooled(owners[chosen], found[chosen])
            margins = margins.index_copy(0, hits[chosen[~confirmed]], lowest[~confirmed].to(margins.dtype))
            chosen = chosen[confirmed]
        outcomes.keep(owners[chosen], found[chosen], margins[hits[chosen]], scores[hits[chosen]])
        outcomes.distance[owners[chosen]] = distance[chosen]
        return margins

    def _handicapped(self, distance: Tensor, margins: Tensor) -> Tensor:
        """Count an example as farther than it is if rounding could undo it, so that a firm one is preferred."""
        model = self._meter.oracle.state
        if model.random or not model.rounding:
            return distance.clone()
        return torch.where(margins > model.rounding, distance, distance / _FRAGILE_GAIN)

    def settle(self) -> None:
        outcomes, before = self._outcomes, self._before
        rows = (outcomes.distance != before.distance).nonzero()[:, 0]
        failed = self._unconfirmed(rows)
        if len(failed):
            self._step_back(failed)
            failed = self._unconfirmed(failed)
        for name in ("best", "margin", "answer", "distance"):
            getattr(outcomes, name)[failed] = getattr(before, name)[failed]
        credited = clearly_nearer(self._meter, before.distance)
        outcomes.mark_broken(credited, self._finder, 0, outcomes.distance[credited])

    def _unconfirmed(self, rows: Tensor) -> Tensor:
        if not len(rows):
            return rows
        judge, outcomes = self._judge, self._outcomes
        good = is_allowed(judge.threat, judge.x[rows], outcomes.index[rows], outcomes.best[rows])
        before = self._handicapped(self._before.distance[rows], self._before.margin[rows])
        good &= outcomes.distance[rows] < before
        if self._meter.oracle.state.random:  # its points were drawn for as they were kept
            return rows[~good]
        good &= outcomes.queries[rows] < self._budget
        if len(asked := rows[good]):
            outcomes.margin[asked] = judge.fresh_margins(asked, outcomes.best[asked], 1)[0]
            judge.try_other_batches(asked, self._budget)
        return rows[~(good & (outcomes.margin[rows] > 0))]

    def _step_back(self, rows: Tensor) -> None:
        judge, outcomes = self._judge, self._outcomes
        if self._meter.oracle.state.random:
            return
        x, index = judge.x[rows], outcomes.index[rows]
        region = judge.threat.around(x, index)
        farther = torch.lerp(region.clean, outcomes.best[rows].to(region.clean).view_as(region.clean), _STEP_BACK)
        outcomes.best[rows] = region.project(farther).to(x.dtype).view_as(x)
        outcomes.distance[rows] = judge.threat.distance(outcomes.best[rows], x, index)

    def _most_draws_fooled(self, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """With the lowest margin that was seen."""
        going = self._outcomes.queries[rows] + DRAWS <= self._budget
        misses, lowest = torch.zeros_like(rows), self._outcomes.margin.new_zeros(len(rows))
        for draws, most_misses in ((_FIRST_DRAWS, 1), (DRAWS - _FIRST_DRAWS, DRAWS - SINGLE_ATTACK.needed)):
            if going.any():
                margins = self._judge.fresh_margins(rows[going], points[going], draws)
                misses[going] += (margins <= 0).sum(0)
                lowest[going] = torch.minimum(lowest[going], margins.amin(0))
                going = going & (misses <= most_misses)
        return going, lowest


def _least_of_each(owners: Tensor, values: Tensor, count: int) -> Tensor:
    """The position of each owner's least value, if that is finite. Owners are sorted."""
    least = values.new_full((count,), math.inf).scatter_reduce_(0, owners, values, "amin")
    positions = ((values == least[owners]) & values.isfinite()).nonzero()[:, 0]
    return positions[owners[positions].diff(prepend=owners.new_full((1,), -1)) != 0]
