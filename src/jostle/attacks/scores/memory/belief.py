"""Estimate the gradient of each rival class's lead from the replies so far."""

import torch
from torch import Tensor

from jostle.attacks.protocol import State
from jostle.attacks.scores.memory.position import Position
from jostle.attacks.smoothness import Smoothness
from jostle.spaces import Ball
from jostle.spaces.linf import LinfBall

_LEAST_NOISE, _MOST_NOISE = 0.01, 0.12  # These are shares of a measurement's variance under the prior.
_OUTLIER = 5.0  # A score that falls off a cliff says little about the slope, so surprises are cut at this many times.
_LEAST_FOR_OUTLIERS = 8  # Surprises are cut only after so many measurements.


class Belief(State):
    """This Kalman filter's covariance is a smooth prior, less what the sweep and the last few moves have measured."""

    def __init__(self, position: Position, prior: Smoothness, memory: int) -> None:
        self._position, self._prior, self._count = position, prior, 0
        inputs, _, rivals = position.leads.shape
        self.slopes = position.point.new_zeros(inputs, rivals, position.point[0].numel())
        # The outer product of each of these is taken off the covariance.
        self.recent_gains = position.point.new_zeros(inputs, memory, position.point[0].numel())
        self.mean_squares = position.point.new_zeros(inputs, 2, 1)  # These follow the changes, and their surprises.
        self.ceiling = position.point.new_full((inputs,), torch.inf)  # The sweep leaves no frequency more variance.
        self.review()

    @property
    def residual_rms(self) -> Tensor:
        """Return the scale of what the slopes do not explain."""
        return self.mean_squares[:, 1:].sqrt()

    def potential(self, region: Ball) -> Tensor:
        """Return how much more each rival's lead would gain at the point of the ball that is best for it."""
        point, rows = self._position.point, (len(self.slopes), 1, -1)
        if isinstance(region, LinfBall):
            inward, room = (region.in_radii(region.middle - end).reshape(rows) for end in (point, region.low))
            return torch.baddbmm(torch.bmm(inward, self.slopes.mT), room, self.slopes.abs().mT)
        here = region.in_radii(point - region.clean).reshape(rows)
        dual_order = 1 / (1 - 1 / region.order) if region.order > 1 else torch.inf
        most = torch.linalg.vector_norm(self.slopes, dual_order, dim=2)
        return torch.baddbmm(most[:, None], here, self.slopes.mT, alpha=-1)

    def review(self) -> None:
        """The worse the linear picture has predicted, the less one reply may change it."""
        residual = self.residual_rms
        change, surprise = self.mean_squares.split(1, 1)
        unexplained = (surprise / (change + 1e-30)).clamp_(max=1)
        self.noise = unexplained.pow_(3).mul_(_MOST_NOISE - _LEAST_NOISE) + _LEAST_NOISE
        self.noise += self.ceiling.isfinite().view(-1, 1, 1)  # A long move says less than a sweep has.
        is_unknown = (residual == 0) | (self._count < _LEAST_FOR_OUTLIERS)
        self.most_surprise = (_OUTLIER * residual).masked_fill_(is_unknown, torch.inf)

    def rescale(self, factor: Tensor) -> None:
        """Adjust to a radius that is so many times what it was."""
        self.slopes *= factor
        self.mean_squares *= factor.square()

    def measure(self, move: Tensor, change: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Learn that `move`, in radii, changed the leads by `change`. Return the gain, the surprise and their scale."""
        rows = len(move)
        gain = self._prior.times(move, self.ceiling).reshape(rows, 1, -1)
        move = move.reshape(rows, 1, -1)
        prior_variance = torch.bmm(gain, move.mT)
        gain.baddbmm_(torch.bmm(move, self.recent_gains.mT), self.recent_gains, alpha=-1)
        scale = torch.bmm(gain, move.mT).clamp_(min=1e-12).addcmul_(self.noise, prior_variance).rsqrt_()
        gain *= scale
        surprise = torch.baddbmm(change, move, self.slopes.mT, alpha=-1).mul_(scale)
        surprise.clamp_(-self.most_surprise, self.most_surprise)
        self.slopes.addcmul_(surprise.mT, gain)
        self.recent_gains.narrow(1, self._count % self.recent_gains.shape[1], 1).copy_(gain)

        self._count += 1
        squares = torch.bmm(torch.cat([change * scale, surprise], 1), weights.mT).square_()
        self.mean_squares.lerp_(squares, max(1 / self._count, 0.02))
        return gain, surprise, scale
