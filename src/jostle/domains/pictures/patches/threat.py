"""The threat of a patch: one square with any content, anywhere within the mask."""

from typing import ClassVar

import torch
from torch import Tensor

from jostle.domains.pictures.patches.space import PatchBox
from jostle.domains.pictures.patches.squares import as_planes, changed_rectangles, largest_side
from jostle.spaces import Ball
from jostle.threats.ball import rows_of
from jostle.threats.count import CountThreat

PATCH = PatchBox.name
_USUAL_SHARE_OF_A_SIDE = 0.14  # Such a square covers 2% of a picture.


class PatchThreat(CountThreat):
    """eps and distances are sides of squares, in pixels. With an infinite eps, the square may have any side."""

    kind: ClassVar[str] = "patch"

    @property
    def space(self) -> type[Ball]:
        return PatchBox

    def _ball(self, x: Tensor, index: Tensor, eps: Tensor) -> Ball:
        mask = rows_of(self.mask, index, x.device)
        most_side = most_sides(rows_of(self.movable, index, x.device), x.shape[1:]).expand(len(x))
        side = eps.flatten().minimum(most_side).long()
        limits = self._limits(x, index, self._past_the_bounds(index, x.device) * mask)
        return PatchBox(**limits, side=side, most_side=most_side)

    def allows(self, points: Tensor, clean: Tensor, index: Tensor) -> Tensor:
        """If any side will do, a small square may lie in a part of the mask that is too narrow for a large one."""
        sides = self.distance(points, clean, index).clamp(min=1) if self.eps.isinf().all() else None
        space = self.around(clean, index, sides)
        return space.contains(points.to(space.clean.dtype))

    def parameters(self, points: Tensor, clean: Tensor) -> dict[str, Tensor]:
        return {PATCH: changed_rectangles(points, clean)}

    def largest_radius(self, shape: tuple[int, ...]) -> float:
        return min(as_planes(torch.empty(1, *shape, device="meta")).shape[2:])

    def usual_radius(self, clean: Tensor) -> float:
        return max(1, round(_USUAL_SHARE_OF_A_SIDE * self.largest_radius(clean.shape[1:])))


def most_sides(movable: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return the side of the largest square in each mask. `shape` is that of one picture."""
    return largest_side(as_planes(movable.expand(-1, *shape)).any(1))
