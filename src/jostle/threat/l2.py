"""The geometry of a round ball."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.streams import Streams
from jostle.threat.region import Region

_AIM, _LIMIT = 1 - 2e-5, 1 - 5e-6  # in radii: room for the rounding of a length that is summed in float32


def unit(values: Tensor) -> Tensor:
    """Each input's values at length 1, or left at zero."""
    values = values / spread_over(values.flatten(1).abs().amax(1).clamp(min=1e-37), values)  # squares may underflow
    return values / spread_over(L2Region.norm(values).clamp(min=1e-30), values)


class L2Region(Region):
    order = 2.0

    @staticmethod
    def norm(values: Tensor) -> Tensor:
        return values.flatten(1).square().sum(1).sqrt()

    def contains(self, points: Tensor) -> Tensor:
        return super().contains(points) & (self.length(points - self.clean) <= 1)

    def pull_in(self, points: Tensor) -> Tensor:
        offset = self._cut(points - self.clean)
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

    def steepest(self, gradient: Tensor) -> Tensor:
        return unit(gradient * self.radius) * self.radius

    def random_offset(self, random: Streams) -> Tensor:
        return unit(random.normal(*self.clean.shape[1:]) * (self.radius > 0)) * self.radius

    @property
    def share(self) -> Tensor:
        return self.radius / self.clean[0].numel() ** 0.5

    def bearing(self, points: Tensor) -> Tensor:
        return self.in_radii(points - self.clean)

    def extreme(self, direction: Tensor) -> Tensor:
        return direction

    def turn(self, points: Tensor, goal: Tensor, window: Tensor, share: Tensor) -> Tensor:
        """Along the sphere, by an angle that grows with the share. A full share goes all the way."""
        here, share = self.bearing(points), spread_over(share, points).to(points.dtype)
        blocked = ((points <= self.low) & (goal < 0)) | ((points >= self.high) & (goal > 0))
        free = goal * ~blocked
        across = free - here * spread_over((free * here).flatten(1).sum(1), here)
        turned = torch.lerp(here + unit(across) * share.sqrt(), unit(goal), (share >= 1).to(here.dtype))
        return self.fill(turned * self.radius)

    def fill(self, offset: Tensor) -> Tensor:
        """The point that uses the whole radius, after the bounds have cut this offset."""
        for _ in range(2):
            offset = self._cut(offset)
            offset = offset / spread_over(self.length(offset).clamp(min=1e-12), offset)
        return self.clean + offset

    def resize(self, offset: Tensor, size: Tensor) -> Tensor:
        return unit(self._within_bounds(offset)) * spread_over(size, offset)

    def _cut(self, offset: Tensor) -> Tensor:
        return torch.maximum(offset, self.floor - self.clean).clamp_(max=self.ceiling - self.clean) * (self.radius > 0)
