"""What the searches by gradients and by scores share: asking, keeping the best, screening starts, and resizing."""

import math
from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Loss, Reply, Search, State
from jostle.domains.pictures.patches.patch import Patch
from jostle.domains.pictures.patches.space import PatchBox
from jostle.domains.pictures.patches.squares import rectangles, square_sums

Asking = Generator[Candidate, Reply, Reply]

_GROWTH, _SHRINKAGE = 1.3, 0.92  # With no size given, a side is multiplied by these.
_GROW_EVERY = 2  # A square that has not fooled the model grows after so many queries.
_LEAST_MERIT = 1e-6  # Every pixel of a square has this, so that a resized square stays over the old one.


@dataclass
class _Progress(State):
    has_example: Tensor


class PatchSearch:
    """This holds each input's patch in hand and its best one, and the patches that have fooled the model."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort, self.queries = cohort, 0
        self.current = cohort.track(Patch.in_points(cohort.best(), self.box))
        self.best = cohort.track(Patch.untried(self.current.sheet, self.current.place))
        self._progress = cohort.track(_Progress((cohort.best() != self.box.clean).flatten(1).any(1)))
        self._winners = Patch.untried(self.current.sheet[:0], self.current.place[:0])
        self._most_winners = len(cohort)

    @property
    def box(self) -> PatchBox:
        assert isinstance(self.cohort.region, PatchBox)
        return self.cohort.region

    @property
    def typical_side(self) -> int:
        return int(self.box.side.median())

    def begin_at(self, patch: Patch) -> None:
        self.current.take(patch, torch.ones_like(self.cohort.live))

    def ask(self, patch: Patch, loss: Loss | None = None, softness: float = 0, only: Tensor | None = None) -> Asking:
        """Fill in the patch's margin, and remember the patch if it is the best so far or fools the model."""
        reply = yield Candidate(patch.points(self.box), loss, only, softness)
        self.queries += 1
        patch.margin = reply.margin if only is None else torch.where(only, reply.margin, patch.margin)
        self.best.take(patch, reply.margin > self.best.margin)
        if len(won := (reply.margin > 0).nonzero()[:, 0]):
            sheets = torch.cat([self._winners.sheet, patch.sheet[won]])
            places = torch.cat([self._winners.place, patch.place[won]])
            self._winners = Patch.untried(sheets[-self._most_winners :], places[-self._most_winners :])
        return reply

    def offer(self, trial: Patch) -> Search:
        """Ask about a trial, and keep it in hand if it is no worse. Ties are taken, to cross plateaus."""
        yield from self.ask(trial)
        self.current.take(trial, trial.margin >= self.current.margin)
        while self.cohort.minimising and (resized := self.resize(None)).any():
            yield from self.ask(self.current, only=resized)

    def screen(self, trials: int) -> Search:
        """Try patches all over the picture, and keep the best in hand. Its place matters more than its content."""
        kinds = self._striped, self._winner_anywhere, self._current_anywhere, self._striped, self._winner, self._nearby
        for step in self.cohort.steps(trials):
            yield from self.offer(kinds[step % len(kinds)]())

    def resize(self, merit: Tensor | None) -> Tensor:
        """With no size given, shrink the squares that fool the model, and grow those that never have.

        A new square covers the pixels of most merit in the old one. Return the inputs whose square changed.
        """
        box, current, progress = self.box, self.current, self._progress
        fooled = current.margin > 0
        progress.has_example = progress.has_example | fooled
        side = torch.where(fooled, (_SHRINKAGE * box.side).floor(), box.side)
        if not self.queries % _GROW_EVERY:
            side = torch.where(progress.has_example, side, (_GROWTH * side).ceil())
        new_box = box.with_side(side.long())
        resized = (new_box.side != box.side) & self.cohort.live
        if not resized.any():
            return resized
        self.cohort.region = box.with_side(torch.where(resized, new_box.side, box.side))
        merit = self.cohort.random.uniform(*box.places.shape[1:]) if merit is None else merit
        shown = rectangles(current.place, box.side, merit.shape) * (merit + _LEAST_MERIT)
        patch = Patch.untried(current.sheet, self.box.best_place(square_sums(shown, self.box.side)))
        current.take(patch, resized)
        self.best.take(patch, resized)
        return resized

    def forget_margin(self) -> None:
        """Let the next trial replace the patch in hand, however poor it is."""
        self.current.margin = torch.full_like(self.current.margin, -math.inf)

    def _striped(self) -> Patch:
        return Patch.striped(self.box, self.cohort.random)

    def _winner(self) -> Patch:
        """A patch that fooled the model on one input often does so on another."""
        winners = self._winners
        if not len(winners.sheet):
            return self._striped()
        chosen = (self.cohort.random.uniform(1)[:, 0] * len(winners.sheet)).long()
        patch = Patch.untried(winners.sheet[chosen], winners.place[chosen])
        return patch.moved_to(self.box.nearest_place(patch.place))

    def _winner_anywhere(self) -> Patch:
        return self._winner().moved_to(self.box.random_place(self.cohort.random))

    def _current_anywhere(self) -> Patch:
        return self.current.moved_to(self.box.random_place(self.cohort.random))

    def _nearby(self) -> Patch:
        offset = ((self.cohort.random.uniform(2) - 0.5) * self.box.side[:, None]).round().long()
        return self.current.moved_to(self.box.nearest_place(self.current.place + offset))
