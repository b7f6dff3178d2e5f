"""The geometry of a box."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.streams import Streams
from jostle.threats.region import Region


class LinfRegion(Region):
    name = "linf"
    order = float("inf")

    @staticmethod
    def norm(values: Tensor) -> Tensor:
        return values.flatten(1).abs().amax(1)

    def pull_in(self, points: Tensor) -> Tensor:
        return torch.maximum(points, self.low).clamp_(max=self.high)

    def project(self, points: Tensor) -> Tensor:
        return self._boxed(points)

    def enclosing_ball(self) -> tuple[Tensor, Tensor]:
        low, high = self.hull()
        return (low + high) / 2, (high - low) / 2

    def _best_shares(self, corner: Tensor, slopes: Tensor) -> Tensor:
        return torch.ones_like(corner)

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
