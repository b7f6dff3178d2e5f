"""Moves in L1 and L0: give up the changes that are believed to do least, and spend what they free on others."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.scores.memory.moves import Arms, Moves
from jostle.spaces.l0 import L0Ball
from jostle.spaces.sparse import SparseBall

# For each source, the base weights of moves that replace all of the change, a quarter of it, a sixteenth...
SPARSE_ARMS: Arms = {
    "belief": (3, 6, 6),
    "noise": (0.5, 1, 1),
    "flat": (1, 1, 1),
    "beside": (0, 2, 2),
    "peer": (1, 1, 1),
    "kin": (1, 1, 1),
    "example": (0.5, 0.5, 0.5),
    "guide": (3, 1),
}
_WINDOW = 1 / 24  # of the input, in which a flat move chooses
_CHANCE = 0.75  # how much of a value's promise is left to chance, so that moves differ
_DOUBT = 1.7  # the width of the noise on what each held change is believed to do, against the mean of that


class SparseMoves(Moves):
    openers = ("guide", "noise")

    def _windows(self, uniform: Tensor) -> Tensor:
        flat = self._state.sources.flatten() == self._names.index("flat")
        if not self._layout.ordered:
            return torch.ones_like(flat)[:, None]
        return self._layout.loose_windows(uniform, torch.where(flat, _WINDOW, 1.0))

    def trial(self, turn: int, gradient: Tensor) -> Tensor:
        cohort, s, region = self._cohort, self._state, self._cohort.region
        assert isinstance(region, SparseBall)
        source, share = s.sources[:, turn], s.shares[:, turn].to(gradient.dtype)
        goal = self._goal(turn, gradient) * s.windows[:, turn]
        chance = cohort.random.uniform(*cohort.shape).to(goal.dtype)
        goal *= 1 - _CHANCE * chance * spread_over(source != self._names.index("guide"), goal)

        held = region.in_radii(s.point - region.clean)
        length = region.extent(held)
        if isinstance(region, L0Ball):
            share = share.maximum(1 / region.count.clamp(min=1))
        typical = (gradient * held).flatten(1).abs().sum(1) / held.flatten(1).abs().sum(1).clamp(min=1e-30)
        doubt = spread_over(_DOUBT * typical + 1e-20, held) * (chance - 0.5)
        kept = region.best_part(held, gradient + doubt, torch.minimum(length, 1 - share))
        free = 1 - region.occupied(held) * spread_over(share < 1, held)
        return region.moved(region.bounded(kept + region.best_step(goal * free, 1 - region.extent(kept))))
