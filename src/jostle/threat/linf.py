"""The geometry of a box."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.streams import Streams
from jostle.threat.region import Region


class LinfRegion(Region):
    order = float("inf")

    @staticmethod
    def norm(values: Tensor) -> Tensor:
        return values.flatten(1).abs().amax(1)

    def pull_in(self, points: Tensor) -> Tensor:
        return torch.maximum(points, self.low).clamp_(max=self.high)

    def project(self, points: Tensor) -> Tensor:
        return self._boxed(points)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign() * self.radius

    def random_offset(self, random: Streams) -> Tensor:
        return (2 * random.uniform(*self.clean.shape[1:]) - 1) * self.radius

    @property
    def share(self) -> Tensor:
        return self.radius

    def bearing(self, points: Tensor) -> Tensor:
        return torch.sub(points, self.low + self.high, alpha=0.5)

    def extreme(self, direction: Tensor) -> Tensor:
        return direction.sign()

    def turn(self, points: Tensor, goal: Tensor, window: Tensor, share: Tensor) -> Tensor:
        return self.pull_in(torch.lerp(points, torch.addcmul(self.clean, goal, self.radius), window.to(points.dtype)))

    def resize(self, offset: Tensor, size: Tensor) -> Tensor:
        limit = spread_over(size, offset)
        return self._within_bounds(offset.clamp(-limit, limit))
