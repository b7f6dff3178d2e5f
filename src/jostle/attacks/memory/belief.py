"""What the replies so far say about the gradient of each rival class's lead: a Kalman filter for each input."""

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort
from jostle.attacks.smoothness import Smoothness

_LEAST_NOISE, _MOST_NOISE = 0.02, 0.32  # of a measurement, against its variance under the prior
_RETENTION = 0.999  # a step: gradients drift as the point moves
_FORGET_EVERY = 16
_OUTLIER = 5.0  # standard deviations. A score that falls off a cliff says little about the slope


class Belief:
    """The covariance is the prior, less one term for each of the last few measurements. All rivals share it."""

    def __init__(self, cohort: Cohort, prior: Smoothness, rivals: int, memory: int) -> None:
        self._state, self._prior, self._count = cohort.state, prior, 0
        s, clean = self._state, cohort.region.clean
        s.slopes = clean.new_zeros(len(cohort), rivals, clean[0].numel())
        s.covariance_factors = clean.new_zeros(len(cohort), memory, clean[0].numel())
        s.change_rms = clean.new_zeros(len(cohort))  # the scale of the changes in score
        s.residual_rms = clean.new_zeros(len(cohort))  # the scale of what the slopes do not explain

    def gradient(self, weights: Tensor) -> Tensor:
        return torch.matmul(weights[:, None], self._state.slopes)[:, 0]

    def loosen(self, stuck: Tensor) -> None:
        """Slopes that lead nowhere are trusted half as much."""
        self._state.slopes[stuck] *= 0.5

    def measure(self, move: Tensor, change: Tensor, weights: Tensor) -> None:
        """Learn that `move`, in radii, changed the leads by `change`."""
        s, gain, move = self._state, self._prior.times(move).flatten(1), move.flatten(1)
        # The worse the linear picture has predicted, the less one reply may change it.
        unexplained = (s.residual_rms / (s.change_rms + 1e-15)).clamp(max=1) ** 6
        noise = (_LEAST_NOISE + (_MOST_NOISE - _LEAST_NOISE) * unexplained) * torch.linalg.vecdot(gain, move)
        gain -= ((move[:, None] @ s.covariance_factors.mT) @ s.covariance_factors)[:, 0]
        spread = (torch.linalg.vecdot(gain, move).clamp(min=0) + noise + 1e-12).sqrt()[:, None]
        change = change / spread
        surprise = change - (move[:, None] @ s.slopes.mT)[:, 0] / spread
        if self._count >= 8:
            limit = torch.where(s.residual_rms > 0, _OUTLIER * s.residual_rms, torch.inf)[:, None]
            surprise = surprise.clamp(-limit, limit)
        gain /= spread
        s.slopes.addcmul_(surprise[:, :, None], gain[:, None])
        s.covariance_factors[:, self._count % s.covariance_factors.shape[1]] = gain

        self._count += 1
        rate = max(1 / self._count, 0.02)
        s.change_rms = torch.lerp(s.change_rms.square(), (change * weights).sum(1).square(), rate).sqrt()
        s.residual_rms = torch.lerp(s.residual_rms.square(), (surprise * weights).sum(1).square(), rate).sqrt()
        if self._count % _FORGET_EVERY == 0:
            s.slopes *= _RETENTION**_FORGET_EVERY
