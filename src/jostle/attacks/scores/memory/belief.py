"""Estimate the gradient of each rival class's lead from the replies so far."""

import torch
from torch import Tensor

from jostle.attacks.scores.memory.state import SearchState
from jostle.attacks.smoothness import Smoothness
from jostle.spaces import Ball
from jostle.spaces.linf import LinfBall

_LEAST_NOISE, _MOST_NOISE = 0.01, 0.12  # These are shares of a measurement's variance under the prior.
_OUTLIER = 5.0  # A score that falls off a cliff says little about the slope, so surprises are cut at this many times.
_LEAST_FOR_OUTLIERS = 8  # Surprises are cut only after so many measurements.


class Belief:
    """This Kalman filter's covariance is a smooth prior, less what the sweep and the last few moves have measured."""

    def __init__(self, state: SearchState, prior: Smoothness, memory: int) -> None:
        self._state, self._prior, self._count = state, prior, 0
        inputs, _, rivals = state.leads.shape
        state.slopes = state.point.new_zeros(inputs, rivals, state.point[0].numel())
        state.recent_gains = state.point.new_zeros(inputs, memory, state.point[0].numel())
        state.mean_squares = state.point.new_zeros(inputs, 2, 1)
        state.ceiling = state.point.new_full((inputs,), torch.inf)
        self.review()

    @property
    def residual_rms(self) -> Tensor:
        """Return the scale of what the slopes do not explain."""
        return self._state.mean_squares[:, 1:].sqrt()

    def potential(self, region: Ball) -> Tensor:
        """Return how much more each rival's lead would gain at the point of the ball that is best for it."""
        state = self._state
        rows = len(state.point), 1, -1
        if isinstance(region, LinfBall):
            inward, room = (region.in_radii(region.middle - end).reshape(rows) for end in (state.point, region.low))
            return torch.baddbmm(torch.bmm(inward, state.slopes.mT), room, state.slopes.abs().mT)
        here = region.in_radii(state.point - region.clean).reshape(rows)
        dual_order = 1 / (1 - 1 / region.order) if region.order > 1 else torch.inf
        most = torch.linalg.vector_norm(state.slopes, dual_order, dim=2)
        return torch.baddbmm(most[:, None], here, state.slopes.mT, alpha=-1)

    def review(self) -> None:
        """The worse the linear picture has predicted, the less one reply may change it."""
        state, residual = self._state, self.residual_rms
        change, surprise = state.mean_squares.split(1, 1)
        unexplained = (surprise / (change + 1e-30)).clamp_(max=1)
        state.noise = unexplained.pow_(3).mul_(_MOST_NOISE - _LEAST_NOISE) + _LEAST_NOISE
        state.noise += state.ceiling.isfinite().view(-1, 1, 1)  # A long move says less than a sweep has.
        is_unknown = (residual == 0) | (self._count < _LEAST_FOR_OUTLIERS)
        state.most_surprise = (_OUTLIER * residual).masked_fill_(is_unknown, torch.inf)

    def rescale(self, factor: Tensor) -> None:
        """Adjust to a radius that is so many times what it was."""
        self._state.slopes *= factor
        self._state.mean_squares *= factor.square()

    def measure(self, move: Tensor, change: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Learn that `move`, in radii, changed the leads by `change`. Return the gain, the surprise and their scale."""
        state, rows = self._state, len(move)
        gain = self._prior.times(move, state.ceiling).reshape(rows, 1, -1)
        move = move.reshape(rows, 1, -1)
        prior_variance = torch.bmm(gain, move.mT)
        gain.baddbmm_(torch.bmm(move, state.recent_gains.mT), state.recent_gains, alpha=-1)
        scale = torch.bmm(gain, move.mT).clamp_(min=1e-12).addcmul_(state.noise, prior_variance).rsqrt_()
        gain *= scale
        surprise = torch.baddbmm(change, move, state.slopes.mT, alpha=-1).mul_(scale)
        surprise.clamp_(-state.most_surprise, state.most_surprise)
        state.slopes.addcmul_(surprise.mT, gain)
        state.recent_gains.narrow(1, self._count % state.recent_gains.shape[1], 1).copy_(gain)

        self._count += 1
        squares = torch.bmm(torch.cat([change * scale, surprise], 1), state.weights.mT).square_()
        state.mean_squares.lerp_(squares, max(1 / self._count, 0.02))
        return gain, surprise, scale
