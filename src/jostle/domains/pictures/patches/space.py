"""The pictures that differ from an input within one square."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from jostle.domains.pictures.patches.squares import (
    as_planes,
    changed_rectangles,
    fitting_corners,
    highest_pixel,
    in_layout_of,
    rectangles,
    square_sums,
)
from jostle.spaces.box import SparseBox
from jostle.streams import Streams


@dataclass(frozen=True, kw_only=True)
class PatchBox(SparseBox):
    """A point is the patched picture. `radius` spans the bounds, since a pixel of the square may have any value.

    A square's place is the row and the column of its top left corner.
    """

    side: Tensor  # Each input's square is so many pixels wide.
    most_side: Tensor  # No wider square fits in the input's mask.

    name = "patch"

    @classmethod
    def norm(cls, values: Tensor) -> Tensor:
        """The size of a change is the side of the smallest square that holds it."""
        return changed_rectangles(values, torch.zeros_like(values))[:, 2:].amax(1).to(values.dtype)

    def extent(self, step: Tensor) -> Tensor:
        return self.norm(step) / self.side

    def sized(self, factor: Tensor) -> "PatchBox":
        return self.with_side((factor * self.side).long())

    def with_side(self, side: Tensor) -> "PatchBox":
        return replace(self, side=side.clamp(min=1).minimum(self.most_side))

    @cached_property
    def places(self) -> Tensor:
        """This map is true where a square may be."""
        return fitting_corners(as_planes((self.radius > 0).expand_as(self.clean)).any(1), self.side)

    def best_place(self, merit: Tensor) -> Tensor:
        """Return the allowed place that is highest in a map."""
        return highest_pixel(merit.masked_fill(~self.places, -math.inf))

    def nearest_place(self, wanted: Tensor) -> Tensor:
        rows, columns = (torch.arange(length, device=wanted.device) for length in self.places.shape[1:])
        distance = (rows - wanted[:, :1]).abs()[:, :, None] + (columns - wanted[:, 1:]).abs()[:, None]
        return self.best_place(-distance.float())

    def random_place(self, random: Streams) -> Tensor:
        totals = self.places.flatten(1).cumsum(1)
        drawn = (random.uniform(1) * totals[:, -1:]).long()
        return highest_pixel((totals > drawn).long().view_as(self.places))

    def place_of(self, points: Tensor) -> Tensor:
        """Return the place of the square that holds most of each change."""
        # In float32, the sums would lose a faint change at the edge of a patch.
        change = as_planes(points - self.clean).abs().sum(1).double()
        return self.best_place(square_sums(change, self.side))

    def pasted(self, points: Tensor, place: Tensor) -> Tensor:
        """Return the inputs, with the squares at these places taken from the points."""
        square = rectangles(place, self.side, self.places.shape)
        return torch.where(in_layout_of(self.clean, square[:, None]), points, self.clean)

    def contains(self, points: Tensor) -> Tensor:
        is_in_one_square = (self.pasted(points, self.place_of(points)) == points).flatten(1).all(1)
        return super().contains(points) & is_in_one_square

    def pull_in(self, points: Tensor) -> Tensor:
        bounded = torch.where(points == self.clean, self.clean, super().pull_in(points))
        return self.pasted(bounded, self.place_of(bounded))

    def project(self, points: Tensor) -> Tensor:
        rounded = torch.where(points == self.clean, self.clean, self._boxed(points))
        return self.pasted(rounded, self.place_of(rounded))

    def steepest(self, gradient: Tensor) -> Tensor:
        """The step covers the whole picture, so that `pull_in` can keep the part where the patch already is."""
        return gradient.sign() * (self.high - self.low) / 2

    def random_offset(self, random: Streams) -> Tensor:
        noise = torch.lerp(self.low, self.high, random.uniform(*self.clean.shape[1:]).to(self.low.dtype))
        return self.pasted(noise, self.random_place(random)) - self.clean
