"""Tell an input's axes of space or time from its axis of colour, and place windows on the spatial ones."""

import math

import torch
from torch import Tensor

from jostle.arrays import channel_axis

_MOST_COLUMNS = 256  # A longer vector is taken for a signal, in which neighbours are alike.


class Layout:
    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.shape, self.channel = shape, channel_axis(shape)
        self.spatial = [axis for axis in range(len(shape)) if axis != self.channel]
        self.channels = 1 if self.channel is None else shape[self.channel]
        self.ordered = len(shape) > 1 or shape[0] > _MOST_COLUMNS
        self.positions = [torch.arange(shape[axis], device=device).view(1, *self.along(axis)) for axis in self.spatial]

    def along(self, *axes: int | None) -> tuple[int, ...]:
        """Return a shape that varies along these axes only."""
        return tuple(size if axis in axes else 1 for axis, size in enumerate(self.shape))

    def sides(self, share: float, least: int = 1) -> list[int]:
        """Return the sides of a window that covers this share of the input, and never all of it."""
        sizes = [self.shape[axis] for axis in self.spatial]
        return [max(1, min(max(least, round(size * share ** (1 / len(sizes)))), size - 1)) for size in sizes]

    def windows(self, uniform: Tensor, sides: list[int]) -> Tensor:
        """Return the places in a flattened input that windows cover, shaped (..., channels, values in a channel).

        `uniform` places each window. Its last axis has a number for each spatial axis.
        """
        first = torch.arange(math.prod(self.shape), device=uniform.device).view(self.shape)
        start = torch.zeros((), dtype=torch.long, device=uniform.device)
        for axis, side, draw in zip(self.spatial, sides, uniform.unbind(-1)):
            first = first.narrow(axis, 0, side)
            start = start + (draw * (self.shape[axis] - side + 1)).long() * first.stride(axis)
        by_channel = first[None] if self.channel is None else first.movedim(self.channel, 0)
        return start[..., None, None] + by_channel.flatten(1)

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
