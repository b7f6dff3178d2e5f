"""The geometry of the L0 ball: a limit on how many values change. The channels of a pixel count as one."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.arrays import channel_axis
from jostle.spaces.sparse import SparseBall, greedy_shares

_SLACK = 1e-3  # This undoes the rounding of a count that has been through a division.
_LAST = 1e30  # This is taken off the worth of a pixel that a step leaves alone.


def pixel_axis(shape: tuple[int, ...]) -> int | None:
    """Return the axis of one input along which values make up a pixel, if there is one."""
    axis = channel_axis(shape) if len(shape) > 2 else None
    return axis if axis is not None and shape[axis] <= 4 else None


def by_pixel(values: Tensor) -> Tensor:
    """Return each pixel's sum, shaped to broadcast against the values."""
    axis = pixel_axis(tuple(values.shape[1:]))
    return values if axis is None else values.sum(axis + 1, keepdim=True)


@dataclass(frozen=True, kw_only=True)
class L0Ball(SparseBall):
    """`radius` is the width of the bounds, since a value that changes may go anywhere."""

    count: Tensor  # So many pixels of each input may change.

    name = "l0"
    order = 0.0

    @classmethod
    def diameter(cls, shape: tuple[int, ...], span: Tensor) -> Tensor:
        axis = pixel_axis(shape)
        return torch.full_like(span, math.prod(shape) // (1 if axis is None else shape[axis]))

    @classmethod
    def norm(cls, values: Tensor) -> Tensor:
        return by_pixel(values.abs()).sign().flatten(1).sum(1)

    def sized(self, factor: Tensor) -> "L0Ball":
        return replace(self, count=self.pixels(factor).clamp(min=1))

    def extent(self, step: Tensor) -> Tensor:
        return self.norm(step) / self.count.clamp(min=_SLACK)

    def occupied(self, step: Tensor) -> Tensor:
        return by_pixel(step.abs()).sign_()

    def pixels(self, length: Tensor) -> Tensor:
        return (length * self.count + _SLACK).floor().clamp(max=self.clean[0].numel()).to(self.clean.dtype)

    def contains(self, points: Tensor) -> Tensor:
        return super().contains(points) & (self.norm(points - self.clean) <= self.count)

    def project(self, points: Tensor) -> Tensor:
        kept = self.shrunk(self.in_radii(points - self.clean), self._ones) != 0
        return torch.where(kept, self._boxed(points), self.clean)

    def shrunk(self, step: Tensor, length: Tensor) -> Tensor:
        """A pixel is worth what it takes off the squared distance, once the bounds have cut it."""
        cut = self.bounded(step)
        return cut * self.highest(by_pixel(cut * (2 * step - cut)), length)

    def _best_shares(self, corner: Tensor, slopes: Tensor) -> Tensor:
        return self.highest(by_pixel(corner * slopes), self._ones)

    def best_part(self, step: Tensor, slopes: Tensor, length: Tensor) -> Tensor:
        untouched = 1 - self.occupied(step)
        return step * self.highest(by_pixel(step * slopes).sub_(untouched, alpha=_LAST), length)

    def shortest_gaining(self, slopes: Tensor, gain: Tensor) -> Tensor:
        corner = self.room_along(slopes)
        worth = by_pixel(corner * slopes)
        return corner * greedy_shares(worth.flatten(1), worth.flatten(1), gain).ceil().view_as(worth)

    def highest(self, worth: Tensor, length: Tensor) -> Tensor:
        """Return 1 at the pixels of most worth, as many as `length` allows, and 0 elsewhere."""
        flat, counts = worth.flatten(1), self.pixels(length)
        order = flat.topk(min(int(counts.max()), flat.shape[1]), 1).indices
        chosen = torch.arange(order.shape[1], device=flat.device) < counts[:, None]
        return torch.zeros_like(flat).scatter_(1, order, chosen.to(flat.dtype)).view_as(worth)

    @property
    def share(self) -> Tensor:
        return self.radius / self.clean[0].numel()
