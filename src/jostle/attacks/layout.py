"""Tell an input's axes of space or time from its axis of colour, and place windows on the spatial ones."""

import torch
from torch import Tensor

from jostle.arrays import channel_axis

_MOST_COLUMNS = 256  # A longer vector is taken for a signal, in which neighbours are alike.


class Layout:
    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.shape, self.channel = shape, channel_axis(shape)
        self.spatial = [axis for axis in range(len(shape)) if axis != self.channel]
        self.ordered = len(shape) > 1 or shape[0] > _MOST_COLUMNS
        self.positions = [torch.arange(shape[axis], device=device).view(1, *self.along(axis)) for axis in self.spatial]

    def along(self, *axes: int | None) -> tuple[int, ...]:
        """Return a shape that varies along these axes only."""
        return tuple(size if axis in axes else 1 for axis, size in enumerate(self.shape))

    def sides(self, share: float, least: int = 1) -> list[int]:
        """Return the sides of a window that covers this share of the input, and never all of it."""
        sizes = [self.shape[axis] for axis in self.spatial]
        return [max(1, min(max(least, round(size * share ** (1 / len(sizes)))), size - 1)) for size in sizes]

    def offsets(self, uniform: Tensor, sides: list[int]) -> list[Tensor]:
        """Return the positions along each spatial axis, counted from the start of a window placed by `uniform`."""
        draws = uniform.T.reshape(len(sides), -1, *self.along())
        return [
            position - (draw * (position.numel() - side + 1)).long()
            for position, draw, side in zip(self.positions, draws, sides)
        ]

    def window(self, uniform: Tensor, sides: list[int]) -> Tensor:
        """Return a mask for each input. `uniform` has a column for each spatial axis."""
        inside = torch.ones((), dtype=torch.bool, device=uniform.device)
        for offset, side in zip(self.offsets(uniform, sides), sides):
            inside = inside & ((offset >= 0) & (offset < side))
        return inside

    def loose_windows(self, uniform: Tensor, share: Tensor) -> Tensor:
        """Return a window of each input's share, as 0 and 1. Windows may overhang, so edges are covered as often."""
        inside = torch.ones((), device=uniform.device)
        fraction = share.view(-1, *self.along()) ** (1 / len(self.spatial))
        for position, draw in zip(self.positions, uniform.T):
            size = position.numel()
            side = (size * fraction).round().clamp(min=1)
            offset = position + side - 1 - (draw.view_as(side) * (size + side - 1)).floor()
            inside = inside * ((offset >= 0) & (offset < side) | (side >= size))
        return inside
