"""Decide which of the points that an attack asks about becomes an input's result."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate
from jostle.engine.judge import Judge
from jostle.engine.meter import QueryMeter
from jostle.engine.request import Request
from jostle.engine.rounding import LUCKY_ROUNDING
from jostle.engine.verifiers import Once

REAL_GAIN = 0.95  # An attack has done better, and not just polished, if it brings a distance under this share.
_THIN_GAIN = 0.997  # A success within rounding of the boundary replaces a clear one only under this share.
_FRAGILE_GAIN = 0.75  # This is the same, where the model rounds coarsely enough for another batch to undo a success.
_STEP_BACK = 1.01  # A point that a fresh call did not confirm is moved so many times as far from the input.
PATIENCE = 32  # A success within rounding of the boundary gets so many further queries to deepen.


@dataclass(frozen=True)
class Terms:
    """These are the terms on which one attack runs."""

    judge: Judge
    attack_name: str
    listed: Tensor  # The rows that are attacked, some perhaps several times.
    budget: int  # This is the most queries that an input may have had by the end.
    limits: Tensor  # This is the same for each input, within the attack's allowance. A keeper may lower it.
    early_stop: bool


class Keeper:
    """This keeper keeps nothing, which suits a task that only measures the model."""

    seeks_nearest: ClassVar[bool] = False

    def __init__(self, terms: Terms) -> None:
        self._terms, self._judge, self._outcomes = terms, terms.judge, terms.judge.meter.outcomes

    def succeeded(self, rows: Tensor) -> Tensor:
        """Return the rows that need no more queries."""
        return self._outcomes.fooled[rows]

    def consider(self, request: Request, margins: Tensor, scores: Tensor) -> Tensor:
        """Keep what is worth keeping of a reply, and return the margins as the attack is to see them."""
        return margins

    def settle(self) -> None:
        """Verify whatever was kept and is not yet confirmed."""

    def to_search_again(self) -> Tensor:
        """Return the rows for which this keeper took a short cut that proved unsound."""
        return self._terms.listed[:0]


class MarginKeeper(Keeper):
    """Within a radius, the candidate with the highest margin is kept, and the first success ends an input's search."""

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        self._rows = terms.listed.unique()

    def consider(self, request: Request, margins: Tensor, scores: Tensor) -> Tensor:
        if not isinstance(request.yielded, Candidate):
            return margins
        self._keep(request, request.rows, request.model_rows, margins, scores)
        return margins

    def _keep(self, request: Request, rows: Tensor, points: Tensor, margins: Tensor, scores: Tensor) -> None:
        terms, outcomes, distinct = self._terms, self._outcomes, self._rows.shape == self._terms.listed.shape
        improved = outcomes.keep_better(rows, points, margins, scores, distinct)
        if terms.early_stop and len(fooled := (improved & (margins > 0)).nonzero()[:, 0]):
            request.active.spare = 0
            rows, is_clear = rows[fooled], self._judge.is_clear(margins[fooled], scores[fooled])
            if not is_clear.all():  # A thin success gets a little longer, and is verified when the attack ends.
                rows, thin = rows[is_clear], rows[~is_clear]
                terms.limits[thin] = torch.minimum(terms.limits[thin], outcomes.queries[thin] + PATIENCE)
            self._retire(rows)

    def _retire(self, rows: Tensor) -> None:
        """End the search of rows that have a clear success, if it holds."""
        self._judge.verify(rows, self._terms.attack_name, self._terms.budget)

    def settle(self) -> None:
        unconfirmed = self._rows[(self._outcomes.margin[self._rows] > 0) & ~self._outcomes.fooled[self._rows]]
        self._judge.verify(unconfirmed, self._terms.attack_name, self._terms.budget)


class SuccessKeeper(MarginKeeper):
    """This keeper takes two short cuts, once the model has been seen to repeat a mistake.

    It passes over the points that do not fool the model, and it leaves successes for `settle` to verify in one batch.
    """

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        self._model, self._repeated = terms.judge.meter.oracle.state, False
        self._awaiting = torch.zeros_like(self._outcomes.fooled)
        self._note_repeats()

    def _note_repeats(self) -> None:
        """An input that counts as fooled after more than its first query has been asked about a second time."""
        outcomes = self._outcomes
        self._repeated |= not self._model.random and bool((outcomes.fooled & (outcomes.queries > 1)).any())

    @property
    def _takes_short_cuts(self) -> bool:
        return self._repeated and not self._model.random

    def succeeded(self, rows: Tensor) -> Tensor:
        return (self._outcomes.fooled | self._awaiting).index_select(0, rows)

    def _keep(self, request: Request, rows: Tensor, points: Tensor, margins: Tensor, scores: Tensor) -> None:
        if self._takes_short_cuts:
            (hits,) = (margins > 0).nonzero(as_tuple=True)
            if not hits.numel():
                return
            rows, points, margins, scores = (part.index_select(0, hits) for part in (rows, points, margins, scores))
        super()._keep(request, rows, points, margins, scores)

    def _retire(self, rows: Tensor) -> None:
        if self._takes_short_cuts:
            self._awaiting.index_fill_(0, rows, True)
        else:
            super()._retire(rows)
            self._note_repeats()

    def to_search_again(self) -> Tensor:
        """These are the refuted successes, or every failure if the model has turned out to be random after all."""
        misled = torch.ones_like(self._awaiting) if self._repeated and self._model.random else self._awaiting
        again: Tensor = self._rows[(misled & ~self._outcomes.fooled)[self._rows]]
        return again


class NearestKeeper(Keeper):
    """With no radius, every query that fools the model is an example, and the nearest is kept.

    What is kept is unconfirmed until `settle`, which may go back to the last good example.
    """

    seeks_nearest = True

    def __init__(self, terms: Terms, near_enough: Tensor) -> None:
        """`near_enough` holds the distance at which to stop, for each row of the outcomes."""
        super().__init__(terms)
        self._near_enough, self._before = near_enough, self._outcomes.mapped(torch.clone)

    def succeeded(self, rows: Tensor) -> Tensor:
        return self._outcomes.distance[rows] <= self._near_enough[rows]

    def consider(self, request: Request, margins: Tensor, scores: Tensor) -> Tensor:
        owners = request.rows.repeat_interleave(request.count)
        margins = self._keep_nearer(owners, request.model_rows, margins.flatten(), scores.flatten(0, -2)).view_as(
            margins
        )
        # A search that closes in on the boundary is to stop where its examples still hold in any batch.
        return margins - self._judge.verifier.fragile_margin if request.loss is None else margins

    def _keep_nearer(self, rows: Tensor, points: Tensor, margins: Tensor, scores: Tensor) -> Tensor:
        judge, outcomes = self._judge, self._outcomes
        hits = ((margins > 0) & outcomes.attackable[rows]).nonzero()[:, 0]
        if not len(hits):
            return margins
        owners, found = rows[hits], points[hits].to(outcomes.best.dtype)
        distance = judge.distance(owners, found)
        worth = self._handicapped(distance, margins[hits])
        wanted = self._handicapped(outcomes.distance[owners], outcomes.margin[owners])
        wanted *= torch.where(judge.is_clear(margins[hits], scores[hits]), 1, _THIN_GAIN)
        chosen = _least_of_each(owners, torch.where(worth < wanted, worth, math.inf), len(outcomes))
        screened = judge.verifier.screen(owners[chosen], found[chosen], margins[hits[chosen]], self._terms.budget)
        margins = margins.index_copy(0, hits[chosen], screened)
        chosen = chosen[screened > 0]
        outcomes.keep(owners[chosen], found[chosen], margins[hits[chosen]], scores[hits[chosen]])
        outcomes.distance[owners[chosen]] = distance[chosen]
        return margins

    def _handicapped(self, distance: Tensor, margins: Tensor) -> Tensor:
        """Count an example as farther than it is if rounding could undo it, so that a firm one is preferred."""
        if not (fragile := self._judge.verifier.fragile_margin):
            return distance.clone()
        return torch.where(margins > fragile, distance, distance / _FRAGILE_GAIN)

    def settle(self) -> None:
        outcomes, before = self._outcomes, self._before
        failed = self._unconfirmed((outcomes.distance != before.distance).nonzero()[:, 0])
        # A majority has judged just the point that it was shown, so that point may not be moved.
        if len(failed) and isinstance(self._judge.verifier, Once):
            self._step_back(failed)
            failed = self._unconfirmed(failed)
        for name in ("best", "margin", "answer", "distance"):
            getattr(outcomes, name)[failed] = getattr(before, name)[failed]
        credited = clearly_nearer(self._judge.meter, before.distance)
        outcomes.mark_broken(credited, self._terms.attack_name, 0, outcomes.distance[credited])

    def _unconfirmed(self, rows: Tensor) -> Tensor:
        if not len(rows):
            return rows
        outcomes, before = self._outcomes, self._handicapped(self._before.distance[rows], self._before.margin[rows])
        holds = self._judge.allows(rows, outcomes.best[rows]) & (outcomes.distance[rows] < before)
        holds[holds.clone()] = self._judge.verifier.recheck(rows[holds], self._terms.budget)
        return rows[~holds]

    def _step_back(self, rows: Tensor) -> None:
        outcomes, space = self._outcomes, self._judge.space(rows)
        farther = torch.lerp(space.clean, outcomes.best[rows].to(space.clean).view_as(space.clean), _STEP_BACK)
        outcomes.best[rows] = space.project(farther).to(outcomes.best.dtype).view_as(outcomes.best[rows])
        outcomes.distance[rows] = self._judge.distance(rows, outcomes.best[rows])


def clearly_nearer(meter: QueryMeter, before: Tensor) -> Tensor:
    """Return the rows whose distance has fallen from `before` by more than polish or lucky rounding could take off."""
    outcomes, rounding = meter.outcomes, meter.oracle.state.rounding
    share = torch.full_like(before, REAL_GAIN)
    if rounding:
        clean_margins = meter.goal.aim.margin(outcomes.clean_scores, outcomes.labels).abs()
        share -= LUCKY_ROUNDING * rounding / (clean_margins + LUCKY_ROUNDING * rounding)
    return (outcomes.distance < torch.where(before.isinf(), before, share * before)).nonzero()[:, 0]


def _least_of_each(owners: Tensor, values: Tensor, count: int) -> Tensor:
    """Return the position of each owner's least value, if that is finite. The owners must be sorted."""
    least = values.new_full((count,), math.inf).scatter_reduce_(0, owners, values, "amin")
    positions = ((values == least[owners]) & values.isfinite()).nonzero()[:, 0]
    return positions[owners[positions].diff(prepend=owners.new_full((1,), -1)) != 0]
