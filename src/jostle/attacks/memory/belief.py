"""What the replies so far say about the gradient of each rival class's lead: a Kalman filter for each input."""

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort
from jostle.attacks.smoothness import Smoothness

_NOISE = 0.05  # of a measurement, against its variance under the prior
_RETENTION = 0.999  # a step: gradients drift as the point moves
_FORGET_EVERY = 16
LMS=0
ADAPT,POW=0,1
_OUTLIER = 5.0  # standard deviations. A score that falls off a cliff says little about the slope


class Belief:
    """The covariance is the prior, less one term for each of the last few measurements. All rivals share it."""

    def __init__(self, cohort: Cohort, prior: Smoothness, rivals: int, memory: int) -> None:
        self._state, self._prior, self._count = cohort.state, prior, 0
        s, clean = self._state, cohort.region.clean
        s.slopes = clean.new_zeros(len(cohort), rivals, clean[0].numel())
        s.learnt = clean.new_zeros(len(cohort), memory, clean[0].numel())
        s.swing = clean.new_zeros(len(cohort))
        s.excess = clean.new_zeros(len(cohort))
        s.doubt = clean.new_zeros(len(cohort))  # the scale of what the slopes do not explain

    def gradient(self, weights: Tensor) -> Tensor:
        return (weights[:, None] @ self._state.slopes)[:, 0]

    def measure(self, move: Tensor, change: Tensor, weights: Tensor) -> None:
        """Learn that `move`, in radii, changed the leads by `change`."""
        s, gain, move = self._state, self._prior.times(move).flatten(1), move.flatten(1)
        floor = (_NOISE + ADAPT * (s.doubt.square() / (s.swing + 1e-30)).clamp(max=1) ** POW) * torch.linalg.vecdot(gain, move) + 1e-12
        gain -= ((move[:, None] @ s.learnt.mT) @ s.learnt)[:, 0]
        spread = (torch.linalg.vecdot(gain, move).clamp(min=0) + floor).sqrt()[:, None]
        foreseen = (move[:, None] @ s.slopes.mT)[:, 0] / spread
        surprise = change / spread - foreseen
        if self._count >= 8:
            limit = torch.where(s.doubt > 0, _OUTLIER * s.doubt, torch.inf)[:, None]
            surprise = surprise.clamp(-limit, limit)
        gain /= spread
        s.slopes.addcmul_(surprise[:, :, None], gain[:, None])
        s.learnt[:, self._count % s.learnt.shape[1]] = gain

        self._count += 1
        expected = (foreseen * weights).sum(1)
        s.excess += LMS * expected * (surprise * weights).sum(1) / (expected.square() + s.doubt.square() + 1e-30)
        seen = (surprise * weights).sum(1).square()
        s.swing = torch.lerp(s.swing, ((change / spread) * weights).sum(1).square(), max(1 / self._count, 0.02))
        s.doubt = torch.lerp(s.doubt.square(), seen, max(1 / self._count, 0.02)).sqrt()
        if self._count % _FORGET_EVERY == 0:
            s.slopes *= (s.excess.clamp(-1, 0).exp() * _RETENTION**_FORGET_EVERY)[:, None, None]
            s.excess = s.excess.clamp(min=0)
