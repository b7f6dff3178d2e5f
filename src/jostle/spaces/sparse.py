"""What the L1 and L0 balls share: their best points move a few values all the way, and leave the rest untouched."""

import math
from abc import abstractmethod

import torch
from torch import Tensor

from jostle.spaces.ball import Ball
from jostle.streams import Streams


class SparseBall(Ball):
    sparse = True

    @abstractmethod
    def best_part(self, step: Tensor, slopes: Tensor, length: Tensor) -> Tensor:
        """Return the part of a step, no longer than `length`, that adds most to a linear function."""

    def best_step(self, slopes: Tensor, length: Tensor) -> Tensor:
        return self.best_part(self.room_along(slopes), slopes, length)

    def occupied(self, step: Tensor) -> Tensor:
        """Return 1 where a step has paid for a change, and 0 elsewhere."""
        return step.abs().sign_()

    def pull_in(self, points: Tensor) -> Tensor:
        return self.moved(self.shrunk(self.in_radii(points - self.clean), self._ones))

    def steepest(self, gradient: Tensor) -> Tensor:
        return self.best_step(gradient * self.radius, self._ones) * self.radius

    def random_offset(self, random: Streams) -> Tensor:
        return self.steepest(random.normal(*self.clean.shape[1:]).to(self.clean.dtype))

    def limit_probes_(self, probes: Tensor) -> Tensor:
        untouched = probes == self.clean[:, None]
        return torch.where(untouched, self.clean[:, None], super().limit_probes_(probes))

    def _boxed(self, points: Tensor) -> Tensor:
        """Rounding must not spend the radius on values that were left alone."""
        return torch.where(points == self.clean, self.clean, super()._boxed(points))

    @property
    def _ones(self) -> Tensor:
        return self.clean.new_ones(len(self.clean))


def greedy_shares(priority: Tensor, costs: Tensor, total: Tensor) -> Tensor:
    """Take items by priority until their costs reach `total`, and return how much of each is taken, from 0 to 1.

    Few are taken as a rule, so only the first few are sorted, and more if those were not enough.
    """
    priority, count = torch.where(costs > 0, priority, -math.inf), 32
    while True:
        order = priority.topk(min(count, priority.shape[1]), 1).indices
        sorted_costs = costs.gather(1, order).double()
        spent = sorted_costs.cumsum(1)
        if count >= priority.shape[1] or ((spent[:, -1] >= total) | (sorted_costs[:, -1] <= 0)).all():
            break
        count *= 6
    before = torch.nn.functional.pad(spent[:, :-1], (1, 0))
    shares = ((total[:, None] - before) / sorted_costs).nan_to_num(0).clamp(0, 1) * (sorted_costs > 0)
    return torch.zeros_like(costs).scatter_(1, order, shares.to(costs.dtype))
