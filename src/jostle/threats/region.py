"""The points that a threat allows around some inputs. Each norm has a subclass with its geometry."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import ClassVar

import torch
from torch import Tensor

from jostle.streams import Streams


@dataclass(frozen=True)
class Grid:
    """The values (k / density + origin) for whole k. Where density is 0, values are continuous."""

    origin: Tensor
    density: Tensor

    def snap(self, values: Tensor, direction: int = 0) -> Tensor:
        """The nearest grid value; with a direction of +1 or -1, the nearest on that side."""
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

    def __getitem__(self, rows: Tensor) -> "Region":
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        own = {name: part for name, part in parts.items() if isinstance(part, Tensor) and len(part) == len(self.clean)}
        return replace(self, **{name: part[rows] for name, part in own.items()})  # type: ignore[arg-type]

    def length(self, offset: Tensor) -> Tensor:
        return self.norm(self.in_radii(offset))

    def in_radii(self, offset: Tensor) -> Tensor:
        return offset / torch.where(self.radius > 0, self.radius, math.inf)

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
