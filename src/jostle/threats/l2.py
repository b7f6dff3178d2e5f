"""The geometry of a round ball."""

import math

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.streams import Streams
from jostle.threats.region import LONGEST, Region

_AIM, _LIMIT = 1 - 2e-5, 1 - 5e-6  # in radii: room for the rounding of a length that is summed in float32
_REFINEMENTS = 3


def unit(values: Tensor) -> Tensor:
    """Each input's values at length 1, or left at zero."""
    values = values / spread_over(values.flatten(1).abs().amax(1).clamp(min=1e-37), values)  # squares may underflow
    return values / spread_over(L2Region.norm(values).clamp(min=1e-30), values)


class L2Region(Region):
    name = "l2"
    order = 2.0

    @staticmethod
    def norm(values: Tensor) -> Tensor:
        return values.flatten(1).square().sum(1).sqrt()

    def contains(self, points: Tensor) -> Tensor:
        return super().contains(points) & (self.length(points - self.clean) <= 1)

    def pull_in(self, points: Tensor) -> Tensor:
        offset = self.cut(points - self.clean)
        return torch.addcmul(self.clean, offset, spread_over((_AIM / self.length(offset)).clamp(max=1), offset))

    def project(self, points: Tensor) -> Tensor:
        """Rounding to the dtype or the grid may lengthen an offset. It is then shrunk until it fits."""
        offset = self.pull_in(points) - self.clean
        for caution in (0.998, 0.99, 0.97, 0.9, 0.7, 0.5):
            rounded = self._boxed(self.clean + offset)
            length = self.length(rounded - self.clean)
            if (length <= _LIMIT).all():
                return rounded
            offset = offset * spread_over(torch.where(length > _LIMIT, caution / length.clamp(max=1.2), 1), offset)
        return torch.where(spread_over(length <= _LIMIT, rounded), rounded, self.clean)

    def _best_shares(self, corner: Tensor, slopes: Tensor) -> Tensor:
        """Values move along the slopes. Each stops at the corner, and leaves the rest of the radius to the others."""
        pull, room = (slopes * self.radius).abs().flatten(1), self.in_radii(corner).abs().flatten(1)
        stopped = room == 0
        while True:
            spare = (LONGEST**2 - (room * stopped).square().sum(1, keepdim=True)).clamp(min=0)
            free = (pull * ~stopped).square().sum(1, keepdim=True)
            steps = pull * (spare / torch.where(free > 0, free, math.inf)).sqrt()
            stopping = ~stopped & (steps > room)
            if not stopping.any():
                return torch.where(stopped, 1, steps / room).view_as(corner)
            stopped |= stopping

    def shrunk(self, step: Tensor, length: Tensor) -> Tensor:
        """It is the step scaled, and then cut by the bounds. The scale is approached from below."""
        scale = (length / self.norm(step).clamp(min=1e-30)).clamp(max=1)
        for _ in range(_REFINEMENTS):
            reached = self.norm(self.bounded(step * spread_over(scale, step)))
            scale = (scale * length / reached.clamp(min=1e-30)).clamp(max=1)
        return self.bounded(step * spread_over(scale, step))

    def shortest_gaining(self, slopes: Tensor, gain: Tensor) -> Tensor:
        return self._as_far_as_needed(unit(slopes), slopes, gain)

    def steepest(self, gradient: Tensor) -> Tensor:
        return unit(gradient * self.radius) * self.radius

    def random_offset(self, random: Streams) -> Tensor:
        return unit(random.normal(*self.clean.shape[1:]) * (self.radius > 0)) * self.radius

    @property
    def share(self) -> Tensor:
        return self.radius / math.sqrt(self.clean[0].numel())
