"""The geometry of a ball with no corners, which is any Lp ball with p between 1 and infinity."""

import math

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.spaces.ball import Ball
from jostle.streams import Streams

# These lengths, in radii, leave room for the rounding of a length that is summed in float32.
_AIM, _LIMIT = 1 - 2e-5, 1 - 5e-6
_REFINEMENTS = 3


class SmoothBall(Ball):
    """A subclass needs only a `name` and an `order`. Points are brought into the ball by scaling their offsets."""

    usual_share = 0.015  # In L2 on CIFAR-10, this gives a radius of 0.8.

    @classmethod
    def norm(cls, values: Tensor) -> Tensor:
        return values.flatten(1).abs().pow(cls.order).sum(1).pow(1 / cls.order)

    def _unit_step(self, slopes: Tensor) -> Tensor:
        """Return the step of length 1 that gains most along the slopes, or none where they are zero."""
        scaled = slopes / spread_over(slopes.flatten(1).abs().amax(1).clamp(min=1e-37), slopes)  # Powers may underflow.
        step = scaled.abs().pow(1 / (self.order - 1)).copysign(scaled)
        return step / spread_over(self.norm(step).clamp(min=1e-30), step)

    def contains(self, points: Tensor) -> Tensor:
        return super().contains(points) & (self.length(points - self.clean) <= 1)

    def pull_in(self, points: Tensor) -> Tensor:
        offset = self.cut(points - self.clean)
        scale = spread_over((_AIM / self.length(offset)).clamp_(max=1), offset)
        return torch.addcmul(self.clean, offset, scale)

    def project(self, points: Tensor) -> Tensor:
        """Rounding to the dtype or the grid may lengthen an offset. It is then shrunk until it fits."""
        offset = self.pull_in(points).sub_(self.clean)
        for caution in (0.998, 0.99, 0.97, 0.9, 0.7, 0.5):
            rounded = self._boxed(self.clean + offset)
            length = self.length(rounded - self.clean)
            if (length <= _LIMIT).all():
                return rounded
            offset = offset * spread_over(torch.where(length > _LIMIT, caution / length.clamp(max=1.2), 1), offset)
        return torch.where(spread_over(length <= _LIMIT, rounded), rounded, self.clean)

    def shrunk(self, step: Tensor, length: Tensor) -> Tensor:
        """Scale the step, and then cut it by the bounds. The scale is approached from below."""
        scale = (length / self.norm(step).clamp(min=1e-30)).clamp(max=1)
        for _ in range(_REFINEMENTS):
            reached = self.norm(self.bounded(step * spread_over(scale, step)))
            scale = (scale * length / reached.clamp(min=1e-30)).clamp(max=1)
        return self.bounded(step * spread_over(scale, step))

    def shortest_gaining(self, slopes: Tensor, gain: Tensor) -> Tensor:
        return self._as_far_as_needed(self._unit_step(slopes), slopes, gain)

    def steepest(self, gradient: Tensor) -> Tensor:
        return self._unit_step(gradient * self.radius) * self.radius

    def random_offset(self, random: Streams) -> Tensor:
        return self._unit_step(random.normal(*self.clean.shape[1:]) * (self.radius > 0)) * self.radius

    @property
    def share(self) -> Tensor:
        return self.radius / math.pow(self.clean[0].numel(), 1 / self.order)
