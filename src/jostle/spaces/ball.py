"""The geometry that all norm balls share. Each norm has a subclass."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.spaces.space import Space

_FARTHEST = 1e12  # So many radii stand in for an infinite bound.
_NEWTON_STEPS = 12
LONGEST = 1 + 1e-5  # `contains` may sum a length in float32, so provers allow for a little more than one radius.


def dot(one: Tensor, other: Tensor) -> Tensor:
    """Return the dot product for each input."""
    products: Tensor = torch.linalg.vecdot(one.flatten(1), other.flatten(1))
    return products


@dataclass(frozen=True, kw_only=True)
class Ball(Space):
    """A ball holds the points within a radius of the input, in some norm.

    A step is an offset that is measured in radii, so the ball holds the steps up to length 1 whatever eps is.
    """

    radius: Tensor  # Each value has its own, which is 0 where it may not change.

    name: ClassVar[str]
    order: ClassVar[float]
    sparse: ClassVar[bool] = False  # If true, the ball's best points change only a few values.
    usual_share: ClassVar[float]  # A usual change moves each value by so much of the data's range.

    @classmethod
    def usual_radius(cls, values: int, span: float, step: float) -> float:
        """Return a radius of the usual size, for data with this range and this step between its grid values."""
        return max(cls.usual_share * span, step) * math.pow(values, 1 / max(cls.order, 2))

    @classmethod
    def diameter(cls, shape: tuple[int, ...], span: Tensor) -> Tensor:
        """Return the diameter of a box of this shape, whose sides are `span` long."""
        return span * math.pow(math.prod(shape), 1 / cls.order)

    def sized(self, factor: Tensor) -> "Ball":
        """Return the ball with each input's radius multiplied. Its edge is not exact, so it only guides a search."""
        radius = self.radius * spread_over(factor, self.clean).to(self.radius.dtype)
        low, high = torch.maximum(self.clean - radius, self.floor), torch.minimum(self.clean + radius, self.ceiling)
        if self.grid:
            low, high = self.grid.snap(low, 1).minimum(self.clean), self.grid.snap(high, -1).maximum(self.clean)
        return replace(self, radius=radius, low=low, high=high)

    def length(self, offset: Tensor) -> Tensor:
        return self.extent(self.in_radii(offset))

    def extent(self, step: Tensor) -> Tensor:
        """Return the length of a step."""
        return self.norm(step)

    def moved(self, step: Tensor) -> Tensor:
        return torch.addcmul(self.clean, step, self.radius)

    @cached_property
    def headroom(self) -> tuple[Tensor, Tensor]:
        """These are the steps to the lower and the upper bounds."""
        down, up = (self.in_radii((end - self.clean).nan_to_num()) for end in (self.floor, self.ceiling))
        return down.clamp_(-_FARTHEST, 0), up.clamp_(0, _FARTHEST)

    @property
    def widest(self) -> Tensor:
        """This is the length of the longest step within the bounds."""
        return self.extent(torch.maximum(-self.headroom[0], self.headroom[1]))

    def bounded(self, step: Tensor) -> Tensor:
        return torch.maximum(step, self.headroom[0]).clamp_(max=self.headroom[1])

    def room_along(self, direction: Tensor) -> Tensor:
        """Return the step to the corner of the bounds that a direction points to."""
        return self.bounded(direction.sign().mul_(_FARTHEST))

    @abstractmethod
    def shrunk(self, step: Tensor, length: Tensor) -> Tensor:
        """Return the nearest step that is within the bounds, and no longer than `length`."""

    @abstractmethod
    def shortest_gaining(self, slopes: Tensor, gain: Tensor) -> Tensor:
        """Return the shortest step within the bounds that adds `gain` to a linear function, or else the best one."""

    def _as_far_as_needed(self, direction: Tensor, slopes: Tensor, gain: Tensor) -> Tensor:
        """Follow a direction until it gains enough, with values stopping at their bounds.

        The gain is concave, so Newton's method never overshoots.
        """
        rates, step, size = direction * slopes, torch.zeros_like(slopes), torch.zeros_like(gain)
        corner = self.room_along(direction)
        for _ in range(_NEWTON_STEPS):
            missing = gain - dot(step, slopes)
            rate = dot(rates, (corner - step).sign_().abs_())
            if not ((missing > 1e-5 * gain) & (rate > 0)).any():
                break
            size = size + torch.where(rate > 0, missing.clamp(min=0) / rate, 0).clamp(max=_FARTHEST)
            step = self.bounded(direction * spread_over(size, direction))
        return step

    def in_radii(self, offset: Tensor) -> Tensor:
        return offset / self._divisor

    @cached_property
    def _divisor(self) -> Tensor:
        return torch.where(self.radius > 0, self.radius, math.inf)

    @classmethod
    @abstractmethod
    def norm(cls, values: Tensor) -> Tensor:
        """Return the norm of each input's values."""

    def enclosing_ball(self) -> tuple[Tensor, Tensor]:
        """Return the centre, and each value's radius, of a ball of this norm that holds every allowed point."""
        return self.clean.double(), LONGEST * self.radius.double().expand_as(self.clean)

    def best_offset(self, slopes: Tensor) -> Tensor:
        """Return an offset that adds at least as much to a linear function as any allowed point does, in float64."""
        clean, (low, high) = self.clean.double(), self.hull()
        corner = (torch.where(slopes > 0, high, low) - clean) * (slopes != 0)
        return corner * self._best_shares(corner, slopes)

    def _best_shares(self, corner: Tensor, slopes: Tensor) -> Tensor:
        """Return how much of its way to the corner each value should go, from 0 to 1, for the most gain in the ball.

        Going all the way is exact for a box. For any other ball it overstates the gain, which proves less but is safe.
        """
        return torch.ones_like(corner)

    def cut(self, offset: Tensor) -> Tensor:
        """Return the part of an offset that the bounds and the mask allow."""
        down, up = self._room
        return torch.maximum(offset, down).clamp_(max=up)

    @cached_property
    def _room(self) -> tuple[Tensor, Tensor]:
        """These are the offsets to the lower and the upper bounds, or 0 where a value may not change."""
        limit = torch.where(self.radius > 0, math.inf, self.radius)
        down, up = ((end - self.clean).clamp_(-limit, limit) for end in (self.floor, self.ceiling))
        return down, up

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """Return the offset of one radius that gains most along a gradient."""

    @property
    @abstractmethod
    def share(self) -> Tensor:
        """This is how far each value moves when a full radius is shared out evenly."""
