"""The evenly spaced values that 8-bit data and whole numbers are limited to."""

from dataclasses import dataclass

import torch
from torch import Tensor

GRID_SLACK = 1e-3  # This share of a step lets 8/255 hold eight grey levels, however it was rounded.


@dataclass(frozen=True)
class Grid:
    """A grid holds the values `k / density + origin` for whole k. Where the density is 0, values are continuous.

    Both tensors have inputs on their first axis, or a 1 there if the inputs share a grid.
    """

    origin: Tensor
    density: Tensor

    def __getitem__(self, rows: Tensor) -> "Grid":
        return Grid(*(part if len(part) == 1 else part[rows] for part in (self.origin, self.density)))

    def snap(self, values: Tensor, direction: int = 0) -> Tensor:
        """Return the nearest grid values. With a direction of +1 or -1, return the nearest on that side."""
        if values.ndim > self.origin.ndim:  # There are several points for each input.
            return Grid(self.origin[:, None], self.density[:, None]).snap(values, direction)
        position = (values - self.origin) * self.density
        position = direction * (direction * position - GRID_SLACK).ceil() if direction else position.round()
        return torch.where(self.density > 0, position / self.density + self.origin, values)

    @property
    def step(self) -> Tensor:
        return torch.where(self.density > 0, 1 / self.density, 0)
