"""The points that a threat allows around some inputs. Each norm has a subclass with its geometry."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.streams import Streams

_FARTHEST = 1e12  # radii, in place of an infinite bound
_NEWTON_STEPS = 12
LONGEST = 1 + 1e-5  # radii. `contains` may sum a length in float32, so provers allow for a little more than one


def dot(one: Tensor, other: Tensor) -> Tensor:
    """One number for each input."""
    products: Tensor = torch.linalg.vecdot(one.flatten(1), other.flatten(1))
    return products


@dataclass(frozen=True)
class Grid:
    """The values (k / density + origin) for whole k. Where density is 0, values are continuous.

    Both tensors have inputs on their first axis, or a 1 there if the inputs share a grid.
    """

    origin: Tensor
    density: Tensor

    def __getitem__(self, rows: Tensor) -> "Grid":
        return Grid(*(part if len(part) == 1 else part[rows] for part in (self.origin, self.density)))

    def snap(self, values: Tensor, direction: int = 0) -> Tensor:
        """The nearest grid value; with a direction of +1 or -1, the nearest on that side."""
        if values.ndim > self.origin.ndim:  # There are several points for each input.
            return Grid(self.origin[:, None], self.density[:, None]).snap(values, direction)
        position = (values - self.origin) * self.density
        # The slack lets x + 8/255 reach its eighth level although it was rounded on the way.
        position = direction * (direction * position - 1e-3).ceil() if direction else position.round()
        return torch.where(self.density > 0, position / self.density + self.origin, values)

    @property
    def step(self) -> Tensor:
        return torch.where(self.density > 0, 1 / self.density, 0)


@dataclass(frozen=True)
class Region(ABC):
    """Every tensor has inputs on its first axis, or a 1 there if they share it. All are in the data's units.

    Offsets are measured in radii, so the ball is `length(point - clean) <= 1` whatever eps is.
    """

    clean: Tensor
    radius: Tensor
    low: Tensor  # the box around the ball, cut to the bounds and the mask
    high: Tensor
    floor: Tensor  # how far a probe may go
    ceiling: Tensor
    grid: Grid | None
    dtype: torch.dtype  # of the data
    probes_may_leave: bool  # the ball

    name: ClassVar[str]
    order: ClassVar[float]
    sparse: ClassVar[bool] = False  # its best points change few values

    @classmethod
    def diameter(cls, shape: tuple[int, ...], span: Tensor) -> Tensor:
        """Of a box around one input, whose sides are `span`."""
        return span * math.pow(math.prod(shape), 1 / cls.order)

    def __getitem__(self, rows: Tensor) -> "Region":
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        own = {name: part for name, part in parts.items() if isinstance(part, Tensor) and len(part) == len(self.clean)}
        chosen = {name: part[rows] for name, part in own.items()}
        return replace(self, grid=self.grid[rows] if self.grid else None, **chosen)  # type: ignore[arg-type]

    def sized(self, factor: Tensor) -> "Region":
        """With each input's radius multiplied. Its edge is not exact, so it is for searches with no fixed radius."""
        radius = self.radius * spread_over(factor, self.clean).to(self.radius.dtype)
        low, high = torch.maximum(self.clean - radius, self.floor), torch.minimum(self.clean + radius, self.ceiling)
        if self.grid:
            low, high = self.grid.snap(low, 1).minimum(self.clean), self.grid.snap(high, -1).maximum(self.clean)
        return replace(self, radius=radius, low=low, high=high)

    def length(self, offset: Tensor) -> Tensor:
        return self.extent(self.in_radii(offset))

    def extent(self, step: Tensor) -> Tensor:
        """The length of a step, which is an offset in radii."""
        return self.norm(step)

    def moved(self, step: Tensor) -> Tensor:
        return torch.addcmul(self.clean, step, self.radius)

    @cached_property
    def headroom(self) -> tuple[Tensor, Tensor]:
        """The steps to the lower and the upper bounds."""
        down, up = (self.in_radii((end - self.clean).nan_to_num()) for end in (self.floor, self.ceiling))
        return down.clamp_(-_FARTHEST, 0), up.clamp_(0, _FARTHEST)

    @cached_property
    def middle(self) -> Tensor:
        """Of the box."""
        return (self.low + self.high) / 2

    @property
    def widest(self) -> Tensor:
        """The length of the longest step within the bounds."""
        return self.extent(torch.maximum(-self.headroom[0], self.headroom[1]))

    def bounded(self, step: Tensor) -> Tensor:
        return torch.maximum(step, self.headroom[0]).clamp_(max=self.headroom[1])

    def room_along(self, direction: Tensor) -> Tensor:
        """The step to the corner of the bounds that a direction points to."""
        return self.bounded(direction.sign().mul_(_FARTHEST))

    @abstractmethod
    def shrunk(self, step: Tensor, length: Tensor) -> Tensor:
        """The nearest step that is within the bounds, and no longer than `length`."""

    @abstractmethod
    def shortest_gaining(self, slopes: Tensor, gain: Tensor) -> Tensor:
        """The shortest step within the bounds that adds `gain` to a linear function; failing that, the best one."""

    def _as_far_as_needed(self, direction: Tensor, slopes: Tensor, gain: Tensor) -> Tensor:
        """Along a direction, with values stopping at their bounds. The gain is concave, so Newton never overshoots."""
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

    @staticmethod
    @abstractmethod
    def norm(values: Tensor) -> Tensor:
        """One number for each input."""

    def representable(self, points: Tensor) -> Tensor:
        """The nearest points that the data's grid and dtype can hold."""
        snapped = self.grid.snap(points) if self.grid else points
        return snapped.to(self.dtype).to(points.dtype)

    def limit_probes_(self, probes: Tensor) -> Tensor:
        """Bring probes, shaped (inputs, count, ...), within the bounds and the mask. They may stay outside the ball."""
        probes = self.grid.snap(probes) if self.grid else probes
        if self.floor.numel() == self.ceiling.numel() == 1 and probes.is_cpu:
            return probes.clamp_(self.floor.item(), self.ceiling.item())  # several times faster than with tensors
        return probes.clamp_(self.floor[:, None], self.ceiling[:, None])

    def with_room(self, points: Tensor, reach: Tensor) -> Tensor:
        """The nearest points from which a probe can go `reach` both ways, as far as the bounds allow."""
        reach = torch.minimum(reach, (self.ceiling - self.floor) / 2)
        return torch.maximum(points, self.floor + reach).clamp_(max=self.ceiling - reach)

    def contains(self, points: Tensor) -> Tensor:
        allowed = (points >= self.low) & (points <= self.high) & (points == self._boxed(points))
        return (allowed | (points == self.clean)).reshape(len(points), -1).all(1)

    def hull(self) -> tuple[Tensor, Tensor]:
        """Return the lowest and the highest of each value over all points that `contains` accepts, in float64."""
        return self.low.minimum(self.clean).double(), self.high.maximum(self.clean).double()

    def enclosing_ball(self) -> tuple[Tensor, Tensor]:
        """Return the centre, and each value's radius, of a ball of this norm that holds every allowed point."""
        return self.clean.double(), LONGEST * self.radius.double().expand_as(self.clean)

    def best_offset(self, slopes: Tensor) -> Tensor:
        """Return an offset that adds at least as much to a linear function as any allowed point does, in float64."""
        clean, (low, high) = self.clean.double(), self.hull()
        corner = (torch.where(slopes > 0, high, low) - clean) * (slopes != 0)
        return corner * self._best_shares(corner, slopes)

    @abstractmethod
    def _best_shares(self, corner: Tensor, slopes: Tensor) -> Tensor:
        """Return how much of its way to the corner each value should go, from 0 to 1, for the most gain in the ball."""

    def value_between(self, places: Tensor, floors: Tensor, ceilings: Tensor) -> Tensor:
        """Return a value that each place may take from its floor to its ceiling, or NaN if it has none there.

        `places` count through the values of all inputs. The clean value is preferred, and then one far from both ends.
        """

        def at_places(values: Tensor) -> Tensor:
            return values.expand_as(self.clean).flatten().cpu()[places]

        clean, low, high = (at_places(part).double() for part in (self.clean, self.low, self.high))
        middle = (floors.maximum(low) / 2 + ceilings.minimum(high) / 2).to(self.clean.dtype)
        trials = [middle]
        if self.grid:
            grid = Grid(at_places(self.grid.origin), at_places(self.grid.density))
            # The neighbours are tried too, lest rounding hide a value at the very edge.
            trials = [grid.snap(grid.snap(middle) + steps * grid.step) for steps in (-1, 1, 0)]
        stored = self.dtype if self.dtype.is_floating_point else self.clean.dtype
        inner = [trial.to(stored).double().clamp(low, high) for trial in trials]
        unchanged = torch.where(at_places(self.representable(self.clean)) == clean, clean, torch.nan)
        values = torch.full_like(clean, torch.nan)
        for value in (clean, low, high, *inner, unchanged):  # The last that fits is taken.
            values = torch.where((value >= floors) & (value <= ceilings), value, values)
        return values

    def _boxed(self, points: Tensor) -> Tensor:
        return torch.maximum(self.representable(points), self.low).clamp_(max=self.high)

    def cut(self, offset: Tensor) -> Tensor:
        """The part of an offset that the bounds and the mask allow."""
        return torch.maximum(offset, self.floor - self.clean).clamp_(max=self.ceiling - self.clean) * (self.radius > 0)

    @property
    def resolution(self) -> Tensor:
        """The smallest change to each value that survives rounding."""
        coarseness = torch.finfo(self.dtype).eps * self.clean.abs() if self.dtype.is_floating_point else self.clean * 0
        return torch.maximum(coarseness, self.grid.step) if self.grid else coarseness

    @abstractmethod
    def pull_in(self, points: Tensor) -> Tensor:
        """Nearby points in the region, not rounded, so that small steps can add up."""

    @abstractmethod
    def project(self, points: Tensor) -> Tensor:
        """Allowed points near the given ones. They pass `distance <= eps` exactly."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The offset of one radius that gains most along a gradient."""

    @abstractmethod
    def random_offset(self, random: Streams) -> Tensor:
        """An offset of about one radius, in no particular direction."""

    @property
    @abstractmethod
    def share(self) -> Tensor:
        """How far each value moves when a full radius is shared out evenly."""
