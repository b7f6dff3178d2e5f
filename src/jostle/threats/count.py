"""The threat of the L0 ball, whose eps counts the values or pixels that may change."""

import math
from typing import ClassVar

from torch import Tensor

from jostle.arrays import work_dtype
from jostle.spaces import Ball
from jostle.spaces.l0 import L0Ball
from jostle.threats.ball import BallThreat, rows_of

_USUAL_SHARE_OF_A_SIDE = 0.2  # This is 6 pixels of a picture of 32 by 32.


class CountThreat(BallThreat):
    """A value that changes may go anywhere within its bounds, and every radius is a whole number."""

    kind: ClassVar[str] = "count"

    def _ball(self, x: Tensor, index: Tensor, eps: Tensor) -> Ball:
        radius = self._past_the_bounds(index, x.device) * (rows_of(self.mask, index, x.device) & (eps > 0))
        count = eps.flatten().clamp(max=self.largest_radius(x.shape[1:])).expand(len(x))
        return L0Ball(**self._limits(x, index, radius), count=count.to(work_dtype(self.dtype)))

    def usual_radius(self, clean: Tensor) -> float:
        return max(1, round(_USUAL_SHARE_OF_A_SIDE * math.sqrt(self.largest_radius(clean.shape[1:]))))

    def nearest_possible(self, safe: Tensor) -> Tensor:
        return safe + 1

    def scaled_radii(self, radii: Tensor, share: float) -> Tensor:
        return (share * radii).floor()

    def radii_beyond(self, radii: Tensor, tried: Tensor) -> Tensor:
        return radii.floor().maximum(tried + 1)

    def allows_the_same(self, other: BallThreat, x: Tensor, index: Tensor) -> bool:
        """The limits of each value do not show how many may change."""
        old, new = (rows_of(threat.eps, index, x.device) for threat in (self, other))
        return bool((old == new).all()) and BallThreat.allows_the_same(self, other, x, index)
