"""A patch as the searches hold it, with what both of them do to it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Cohort, State
from jostle.domains.pictures.patches.space import PatchBox
from jostle.domains.pictures.patches.squares import as_planes, in_layout_of, shifted

_GROWTH, _SHRINKAGE = 1.3, 0.92


def box_of(cohort: Cohort) -> PatchBox:
    assert isinstance(cohort.region, PatchBox)
    return cohort.region


@dataclass
class Patch(State):
    """Each input has a sheet as large as the picture, of which only the square at `place` shows.

    So the square can slide, grow and shrink, and what it showed before stays where it was.
    """

    sheet: Tensor  # Its shape is (inputs, channels, height, width), with 0 for the lower bound and 1 for the upper.
    place: Tensor
    margin: Tensor  # This is minus infinity until the model has been asked.

    @staticmethod
    def untried(sheet: Tensor, place: Tensor) -> "Patch":
        return Patch(sheet, place, sheet.new_full((len(sheet),), -math.inf))

    @staticmethod
    def in_points(points: Tensor, box: PatchBox) -> "Patch":
        sheet = as_planes(((points - box.low) / (box.high - box.low)).nan_to_num(0, 0, 0))
        return Patch.untried(sheet.contiguous(), box.place_of(points))

    def points(self, box: PatchBox) -> Tensor:
        return box.pasted(torch.lerp(box.low, box.high, in_layout_of(box.clean, self.sheet)), self.place)

    def moved_to(self, place: Tensor) -> "Patch":
        return Patch.untried(shifted(self.sheet, place - self.place), place)

    def take(self, other: "Patch", chosen: Tensor) -> None:
        """Replace the patches of the chosen inputs."""
        self.sheet = torch.where(spread_over(chosen, self.sheet), other.sheet, self.sheet)
        self.place = torch.where(chosen[:, None], other.place, self.place)
        self.margin = torch.where(chosen, other.margin.to(self.margin), self.margin)


def nearest_place(box: PatchBox, wanted: Tensor) -> Tensor:
    rows, columns = (torch.arange(length, device=wanted.device) for length in box.places.shape[1:])
    distance = (rows - wanted[:, :1]).abs()[:, :, None] + (columns - wanted[:, 1:]).abs()[:, None]
    return box.best_place(-distance.float())


@dataclass
class Sides(State):
    """With no size given, a square grows until it fools the model, and from then on shrinks each time that it does."""

    has_example: Tensor

    @staticmethod
    def of(cohort: Cohort) -> "Sides":
        return cohort.track(Sides((cohort.best() != cohort.region.clean).flatten(1).any(1)))

    def resize(self, cohort: Cohort, margin: Tensor, may_grow: bool) -> Tensor:
        """Resize the squares after a reply with these margins, and return where one changed."""
        box, fooled = box_of(cohort), margin > 0
        if not cohort.minimising:
            return torch.zeros_like(fooled)
        self.has_example = self.has_example | fooled
        side = torch.where(fooled, (_SHRINKAGE * box.side).floor(), box.side)
        if may_grow:
            side = torch.where(self.has_example, side, (_GROWTH * side).ceil())
        resized = box.with_side(side.long())
        changed = resized.side != box.side
        if changed.any():
            cohort.region = resized
        return changed


class Winners:
    """This remembers the patches that fooled the model, since they often work for other inputs of the cohort too."""

    def __init__(self, like: Patch) -> None:
        self._sheets, self._places = like.sheet[:0], like.place[:0]
        self._most = len(like.sheet)

    def __len__(self) -> int:
        return len(self._sheets)

    def note(self, patch: Patch) -> None:
        if len(won := (patch.margin > 0).nonzero()[:, 0]):
            self._sheets = torch.cat([self._sheets, patch.sheet[won]])[-self._most :]
            self._places = torch.cat([self._places, patch.place[won]])[-self._most :]

    def drawn(self, cohort: Cohort) -> Patch:
        chosen = (cohort.random.uniform(1)[:, 0] * len(self)).long()
        return Patch.untried(self._sheets[chosen], self._places[chosen])
