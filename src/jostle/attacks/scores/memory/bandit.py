"""Choose each input's next kinds of move by what each kind has gained lately, for it and for its cohort."""

import torch
from torch import Tensor

from jostle.attacks.protocol import State

_OWN_RETENTION = 0.98  # An input keeps this share of its experience at each step.
_POOLED_SPAN = 500  # The cohort remembers about so many queries.
_POOLED_WEIGHT = 1.5  # The cohort's experience of an arm counts as so many of an input's own tries.
_SHARED_EVIDENCE = 0.5  # A try counts by this share for the other arms of its source.
_GREED = 3
_FLOOR = 0.1  # This share of the choices is made by the arms' base weights alone.


def choose(weights: Tensor, uniform: Tensor) -> Tensor:
    """Return a position on the last axis for each number in `uniform`, in proportion to the weights."""
    total = weights.cumsum(-1)
    return torch.searchsorted(total, uniform * total[..., -1:], right=True).clamp_(max=weights.shape[-1] - 1)


class Bandit(State):
    def __init__(self, inputs: int, source: Tensor) -> None:
        """`source` numbers the source of each arm."""
        self.tries = torch.zeros(inputs, len(source), device=source.device)
        self.gains = torch.zeros_like(self.tries)
        self._pooled_tries, self._pooled_gains = torch.zeros_like(self.tries[0]), torch.zeros_like(self.tries[0])
        itself = torch.eye(len(source), device=source.device)
        self._related = torch.lerp(itself, (source[:, None] == source).float(), _SHARED_EVIDENCE)

    def pick(self, base: Tensor, uniform: Tensor) -> Tensor:
        """`base` has a weight for each input and arm, which is 0 where the arm cannot be used."""
        pooled = (_over_the_usual(self._pooled_gains, self._pooled_tries) + 1) / (self._pooled_tries + 1)
        gains = torch.addmm(pooled, _over_the_usual(self.gains, self.tries), self._related, beta=_POOLED_WEIGHT)
        weights = (gains / (self.tries @ self._related + _POOLED_WEIGHT)).pow(_GREED) * base
        return choose(torch.lerp(weights / weights.sum(1, True), base / base.sum(1, True), _FLOOR), uniform)

    def reward(self, arms: Tensor, gains: Tensor, counted: Tensor) -> None:
        """Each argument has a column for every step since the last reward."""
        own, pooled = _OWN_RETENTION ** arms.shape[1], 1 / (1 + arms.numel() / _POOLED_SPAN)
        tried = torch.zeros_like(self.tries).scatter_add_(1, arms, counted)
        gained = torch.zeros_like(self.tries).scatter_add_(1, arms, gains * counted)
        self.tries, self.gains = tried.add(self.tries, alpha=own), gained.add(self.gains, alpha=own)
        self._pooled_tries = tried.sum(0).add(self._pooled_tries, alpha=pooled)
        self._pooled_gains = gained.sum(0).add(self._pooled_gains, alpha=pooled)


def _over_the_usual(gains: Tensor, tries: Tensor) -> Tensor:
    return gains * (tries.sum(-1, True) / (gains.sum(-1, True) + 1e-9))
