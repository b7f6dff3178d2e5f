"""Walk along the decision boundary in a sparse norm, such as L1 or L0.

It keeps a score for changing each value, and asks about the projection of those scores, nudged, on a ball. The label
says whether the nudge helped. A value whose change keeps helping rises past its bound, and so keeps its place.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.labels.walk import STARTS, Rays, ask
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Search, State
from jostle.attacks.smoothness import Smoothness
from jostle.spaces.l0 import L0Ball

_NUDGE, _L0_NUDGE = 0.5, 0.8  # These are shares of the width of the bounds.
_PACE, _L0_PACE = 0.15, 0.09
_PULL = 0.01  # Each answer changes the ball's size by about this share.
_RETENTION = 0.999
_SETTLING = 0.5  # Nudges turn from smooth to rough at this pace.


@dataclass
class _SparseWalk(State):
    scores: Tensor
    usual: Tensor  # This is the running mean of the trials.
    size: Tensor  # The ball is so many radii wide, and `widest` is the most that the bounds allow.
    widest: Tensor
    width: Tensor  # A nudge is scaled by this width of each value's bounds.
    streak: Tensor  # This is the running mean of the answers: 1 for fooled, and -1 for not.


def sparse_walk(cohort: Cohort) -> Search:
    device = cohort.rows.device
    layout = Layout(cohort.shape, device)
    offset = (yield from Rays(cohort, layout).nearest_crossing(STARTS)).offset
    region = cohort.region
    size = region.extent(offset).clamp(min=1e-9)
    width = (region.headroom[1] - region.headroom[0]).minimum(spread_over(2 * size, offset).clamp(min=1))
    state = _SparseWalk(2 * offset, region.bounded(offset), size, region.widest, width, torch.zeros_like(size))
    cohort.track(state)
    strength, pace = (_L0_NUDGE, _L0_PACE) if isinstance(region, L0Ball) else (_NUDGE, _PACE)

    for step in cohort.steps():
        if step % 64 == 0:
            prior = Smoothness(layout, 1.5, device, settled=_SETTLING * step / math.prod(cohort.shape))
        region, size = cohort.region, state.size if cohort.minimising else state.size.clamp(min=1)
        nudge = prior.draw(cohort.random).to(state.scores).mul_(state.width)
        trial = region.shrunk(state.scores.add(nudge, alpha=strength), size)
        fooled = (yield ask(region, trial)).margin[:, 0] > 0
        if not cohort.minimising and (inside := fooled & (region.extent(trial) <= 1.001)).any():
            yield Candidate(region.moved(trial), only=inside)
        side = fooled.to(state.size) * 2 - 1
        state.streak = torch.lerp(state.streak, side, 0.2)
        surprise = spread_over(side - state.streak, trial)
        state.scores = torch.addcmul(state.scores * _RETENTION, trial - state.usual, surprise, value=pace)
        state.usual = torch.lerp(state.usual, trial, 0.05)
        state.size = (state.size * (1 - side * _PULL * (1 + 8 * state.streak**2))).minimum(state.widest)
