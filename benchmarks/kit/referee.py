"""Counts an attack's queries from outside it, so that jostle and its peers are measured in the same way."""

import math

import torch
from torch import nn

NEVER = 10**9
_ORDERS = {"linf": math.inf, "l2": 2, "l0": 0}


class Referee(nn.Module):
    """Takes the place of a model, and charges each row that it is sent to the nearest clean input.

    `queries` has each input's rows so far. `first_success` has that count at the end of the first batch with a valid
    example for the input, or NEVER. With `targeted`, `y` holds the classes to reach. In L0, `eps` counts pixels.
    The matching takes time, so no attack should be timed under a referee.
    """

    def __init__(self, model, x, y, eps, norm="linf", targeted=False, compared_values=784):
        super().__init__()
        self.model, self.x, self.y = model, x, y
        self.eps, self.norm, self.targeted = eps, norm, targeted
        self.queries = torch.zeros(len(x), dtype=torch.long)
        self.first_success = torch.full_like(self.queries, NEVER)
        self.largest_batch = self.rows_out_of_range = 0
        # In Linf and L0, the values that vary most between inputs are enough to tell them apart, and are quicker.
        by_variance = x.flatten(1).var(0, correction=0).argsort(descending=True)
        self._compared = slice(None) if norm == "l2" else by_variance[:compared_values]
        self.eval()

    def forward(self, batch):
        scores = self.model(batch)
        if len(batch):
            self._count(batch.detach().float(), scores.detach().argmax(1))
        return scores

    def lengths(self, changes):
        if self.norm == "l0":
            return (changes != 0).any(1).flatten(1).sum(1)
        return torch.linalg.vector_norm(changes.flatten(1), _ORDERS[self.norm], dim=1)

    def _owners(self, batch):
        if len(self.x) == 1:
            return torch.zeros(len(batch), dtype=torch.long)
        rows, clean = (pictures.flatten(1)[:, self._compared] for pictures in (batch, self.x))
        return torch.cdist(rows, clean, p=_ORDERS[self.norm]).argmin(1)

    def _count(self, batch, answers):
        owners, valid = self._owners(batch), in_range(batch)
        self.largest_batch = max(self.largest_batch, len(batch))
        self.rows_out_of_range += int((~valid).sum())
        self.queries = self.queries + owners.bincount(minlength=len(self.x))
        rounding = 1e-6 + (1e-5 * self.eps if self.norm == "l2" else 0)
        valid &= self.lengths(batch - self.x[owners]) <= self.eps + rounding
        broken = owners[valid & ((answers == self.y[owners]) == self.targeted)]
        self.first_success[broken] = self.first_success[broken].minimum(self.queries[broken])


def in_range(batch):
    return ((batch >= 0) & (batch <= 1)).flatten(1).all(1)
