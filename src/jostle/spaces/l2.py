"""The geometry of the L2 ball, which limits the Euclidean length of the change."""

import math

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.spaces.ball import LONGEST
from jostle.spaces.smooth import SmoothBall


def unit(values: Tensor) -> Tensor:
    """Return each input's values at length 1, or left at zero."""
    values = values / spread_over(values.flatten(1).abs().amax(1).clamp(min=1e-37), values)  # Squares may underflow.
    return values / spread_over(L2Ball.norm(values).clamp(min=1e-30), values)


class L2Ball(SmoothBall):
    name = "l2"
    order = 2.0

    @classmethod
    def norm(cls, values: Tensor) -> Tensor:
        return values.flatten(1).square().sum(1).sqrt()

    def _unit_step(self, slopes: Tensor) -> Tensor:
        return unit(slopes)

    def _best_shares(self, corner: Tensor, slopes: Tensor) -> Tensor:
        """Values move along the slopes. Each stops at the corner, and leaves the rest of the radius to the others."""
        pull, room = (slopes * self.radius).abs().flatten(1), self.in_radii(corner).abs().flatten(1)
        stopped = room == 0
        while True:
            spare = (LONGEST**2 - (room * stopped).square().sum(1, keepdim=True)).clamp(min=0)
            free = (pull * ~stopped).square().sum(1, keepdim=True)
            steps = pull * (spare / torch.where(free > 0, free, math.inf)).sqrt()
            stopping = ~stopped & (steps > room)
            if not stopping.any():
                return torch.where(stopped, 1, steps / room).view_as(corner)
            stopped |= stopping
