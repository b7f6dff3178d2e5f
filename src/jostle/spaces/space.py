"""The points that an attack may choose from, for some inputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from jostle.spaces.grid import Grid
from jostle.streams import Streams

_Space = TypeVar("_Space", bound="Space")


@dataclass(frozen=True, kw_only=True)
class Space(ABC):
    """A space can tell whether it contains a point, project onto itself, and be sampled.

    Every tensor has inputs on its first axis, or a 1 there if they share it.
    """

    clean: Tensor  # This is the point that leaves the input as it is.
    low: Tensor  # Every allowed value lies between `low` and `high`.
    high: Tensor
    floor: Tensor  # A probe need not be allowed, but it stays between `floor` and `ceiling`.
    ceiling: Tensor
    grid: Grid | None
    dtype: torch.dtype  # Points are stored in this dtype, and searched in float32 or float64.

    def __getitem__(self: _Space, rows: Tensor) -> _Space:
        count = self.clean.shape[0]
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        own = {name: part for name, part in parts.items() if isinstance(part, Tensor) and part.shape[0] == count}
        places = torch.arange(count, device=self.clean.device)[rows]  # Selecting by these is far faster than indexing.
        chosen = {name: part.index_select(0, places) for name, part in own.items()}
        return replace(self, grid=self.grid[rows] if self.grid else None, **chosen)  # type: ignore[arg-type]

    @cached_property
    def middle(self) -> Tensor:
        return (self.low + self.high) / 2

    def contains(self, points: Tensor) -> Tensor:
        allowed = (points >= self.low) & (points <= self.high) & (points == self._boxed(points))
        return (allowed | (points == self.clean)).reshape(len(points), -1).all(1)

    @abstractmethod
    def pull_in(self, points: Tensor) -> Tensor:
        """Return nearby points in the space. They are not rounded, so that small steps can add up."""

    @abstractmethod
    def project(self, points: Tensor) -> Tensor:
        """Return nearby points that `contains` accepts."""

    @abstractmethod
    def random_offset(self, random: Streams) -> Tensor:
        """Return an offset that reaches about to the edge of the space, in no particular direction."""

    def representable(self, points: Tensor) -> Tensor:
        """Return the nearest points that the grid and the dtype can hold."""
        snapped = self.grid.snap(points) if self.grid else points
        return snapped if snapped.dtype == points.dtype == self.dtype else snapped.to(self.dtype).to(points.dtype)

    @property
    def rounds(self) -> bool:
        """This is true if a grid or the stored dtype is coarser than the numbers that a search works in."""
        return self.grid is not None or self.dtype != self.clean.dtype

    @property
    def resolution(self) -> Tensor:
        """This is the smallest change to each value that survives rounding."""
        coarseness = torch.finfo(self.dtype).eps * self.clean.abs() if self.dtype.is_floating_point else self.clean * 0
        return torch.maximum(coarseness, self.grid.step) if self.grid else coarseness

    def limit_probes_(self, probes: Tensor) -> Tensor:
        """Bring probes, shaped (inputs, count, ...), between the floor and the ceiling."""
        probes = self.grid.snap(probes) if self.grid else probes
        if self.floor.numel() == self.ceiling.numel() == 1 and probes.is_cpu:
            return probes.clamp_(self.floor.item(), self.ceiling.item())  # Numbers are faster than tensors.
        return probes.clamp_(self.floor[:, None], self.ceiling[:, None])

    def hull(self) -> tuple[Tensor, Tensor]:
        """Return the lowest and the highest of each value over all points that `contains` accepts, in float64."""
        return self.low.minimum(self.clean).double(), self.high.maximum(self.clean).double()

    def _boxed(self, points: Tensor) -> Tensor:
        return torch.maximum(self.representable(points), self.low).clamp_(max=self.high)
