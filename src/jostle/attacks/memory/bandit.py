"""Choose each input's next kind of move by what each kind has gained lately, for it and for its cohort."""

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort

_OWN_RETENTION = 0.98
_POOLED_SPAN = 500  # queries that the cohort remembers
_POOLED_WEIGHT = 3.0  # the cohort's experience of an arm counts as this many of an input's own tries
_FLOOR = 0.15  # the share of choices made by the arms' base weights alone


def choose(weights: Tensor, uniform: Tensor) -> Tensor:
    """A column for each row, in proportion to its weights."""
    total = weights.cumsum(1)
    return (total <= uniform[:, None] * total[:, -1:]).sum(1).clamp(max=weights.shape[1] - 1)


class Bandit:
    def __init__(self, cohort: Cohort, base: Tensor) -> None:
        """`base` has a weight for each input and arm, which is 0 where the arm cannot be used."""
        s = self._state = cohort.state
        s.base, s.tries, s.gains = base / base.sum(1, keepdim=True), torch.zeros_like(base), torch.zeros_like(base)
        self._tries, self._gains = torch.zeros_like(base[0]), torch.zeros_like(base[0])

    def pick(self, uniform: Tensor) -> Tensor:
        s = self._state
        usual = (self._gains.sum() + 1e-9) / (self._tries.sum() + 1e-9)
        pooled = (self._gains / usual + 1) / (self._tries + 1)
        own_usual = (s.gains.sum(1, keepdim=True) + 1e-9) / (s.tries.sum(1, keepdim=True) + 1e-9)
        value = (s.gains / own_usual + _POOLED_WEIGHT * pooled) / (s.tries + _POOLED_WEIGHT)
        weights = value.square() * s.base
        return choose(torch.lerp(weights / weights.sum(1, keepdim=True), s.base, _FLOOR), uniform)

    def reward(self, arm: Tensor, gain: Tensor, counted: Tensor) -> None:
        s = self._state
        tried = torch.zeros_like(s.tries).scatter_(1, arm[:, None], counted[:, None].to(s.tries.dtype))
        gained = tried * gain[:, None]
        s.tries, s.gains = tried.add(s.tries, alpha=_OWN_RETENTION), gained.add(s.gains, alpha=_OWN_RETENTION)
        retention = 1 / (1 + len(arm) / _POOLED_SPAN)
        self._tries = tried.sum(0).add(self._tries, alpha=retention)
        self._gains = gained.sum(0).add(self._gains, alpha=retention)
