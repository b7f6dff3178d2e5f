"""The geometry of the L1 ball: a limit on the sum of all changes."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.spaces.ball import LONGEST
from jostle.spaces.sparse import SparseBall, greedy_shares

_PRECISION = 1e-5  # A projection's length is found to within this share.
_SUMMING = 1e-12  # Summing in float64 may round a length by so much.
_MOST_STEPS = 60


class L1Ball(SparseBall):
    name = "l1"
    order = 1.0
    usual_share = 0.2  # On CIFAR-10, this gives a radius of 11.

    @classmethod
    def norm(cls, values: Tensor) -> Tensor:
        return values.flatten(1).abs().sum(1)

    def contains(self, points: Tensor) -> Tensor:
        return super().contains(points) & (self._exact_length(points) <= 1 + _SUMMING)

    def project(self, points: Tensor) -> Tensor:
        """Rounding to the dtype or the grid may lengthen an offset. It is then shrunk until it fits."""
        step, length = self.in_radii(points - self.clean), self._ones
        limit = 1 - _SUMMING if self.dtype.is_floating_point else 1 + _SUMMING  # Whole numbers add up exactly.
        for caution in (0.9999, 0.998, 0.99, 0.97, 0.9, 0.7, 0.5):
            step = self.shrunk(step, length)
            rounded = self._boxed(self.moved(step))
            reached = self._exact_length(rounded)
            if (fits := reached <= limit).all():
                return rounded
            length = torch.where(fits, length, length * caution / reached.clamp(max=1.2).to(length.dtype))
        return torch.where(spread_over(fits, rounded), rounded, self.clean)

    def shrunk(self, step: Tensor, length: Tensor) -> Tensor:
        """Every size is lowered by one threshold, and then cut by the bounds. Cutting last would waste radius."""
        sizes, room = step.flatten(1).abs(), self.room_along(step).flatten(1).abs_()
        kept = (sizes - _threshold(sizes, room, length)[:, None]).clamp_(min=0).clamp_(max=room)
        kept *= (length / kept.sum(1).clamp(min=1e-30)).clamp(max=1)[:, None]
        return kept.view_as(step).copysign_(step)

    def _best_shares(self, corner: Tensor, slopes: Tensor) -> Tensor:
        worth, costs = (slopes * self.radius).abs().flatten(1), self.in_radii(corner).abs().flatten(1)
        return greedy_shares(worth, costs, LONGEST * self._ones.double()).view_as(corner)

    def best_part(self, step: Tensor, slopes: Tensor, length: Tensor) -> Tensor:
        return step * greedy_shares((slopes * step.sign()).flatten(1), step.flatten(1).abs(), length).view_as(step)

    def shortest_gaining(self, slopes: Tensor, gain: Tensor) -> Tensor:
        corner = self.room_along(slopes)
        return corner * greedy_shares(slopes.flatten(1).abs(), (corner * slopes).flatten(1), gain).view_as(corner)

    @property
    def share(self) -> Tensor:
        return self.radius / self.clean[0].numel()

    def _exact_length(self, points: Tensor) -> Tensor:
        return self.length(points.double() - self.clean.double())


def _threshold(sizes: Tensor, room: Tensor, length: Tensor) -> Tensor:
    """Find the root of a falling, piecewise linear function by Newton's steps, or by bisection where they fail."""
    low, high = torch.zeros_like(length), sizes.amax(1)
    threshold = low
    for _ in range(_MOST_STEPS):
        above = (sizes - threshold[:, None]).clamp_(min=0)
        kept = torch.minimum(above, room)
        excess = kept.sum(1) - length
        settled = (
            (excess.abs() <= _PRECISION * length) | ((excess < 0) & (threshold == 0)) | (high - low <= 1e-6 * high)
        )
        if settled.all():
            break
        low, high = torch.where(excess > 0, threshold, low), torch.where(excess > 0, high, threshold)
        stopped = (above - kept).sign_().sum(1)
        newton = threshold + excess / (above.sign_().sum(1) - stopped)
        ahead = torch.where((newton > low) & (newton < high), newton, (low + high) / 2)
        threshold = torch.where(settled, threshold, ahead)
    return threshold
