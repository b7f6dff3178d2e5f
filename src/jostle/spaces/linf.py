"""The geometry of the Linf ball, which limits the change to each value."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.spaces.ball import Ball
from jostle.streams import Streams


class LinfBall(Ball):
    name = "linf"
    order = float("inf")
    usual_share = 0.03  # This is about 8/255.

    @classmethod
    def norm(cls, values: Tensor) -> Tensor:
        return values.flatten(1).abs().amax(1)

    def pull_in(self, points: Tensor) -> Tensor:
        return torch.maximum(points, self.low).clamp_(max=self.high)

    def project(self, points: Tensor) -> Tensor:
        return self._boxed(points)

    def enclosing_ball(self) -> tuple[Tensor, Tensor]:
        low, high = self.hull()
        return (low + high) / 2, (high - low) / 2

    def shrunk(self, step: Tensor, length: Tensor) -> Tensor:
        limit = spread_over(length, step)
        return self.bounded(step).clamp_(-limit, limit)

    def shortest_gaining(self, slopes: Tensor, gain: Tensor) -> Tensor:
        return self._as_far_as_needed(slopes.sign(), slopes, gain)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign() * self.radius

    def random_offset(self, random: Streams) -> Tensor:
        return (2 * random.uniform(*self.clean.shape[1:]) - 1) * self.radius

    @property
    def share(self) -> Tensor:
        return self.radius
