"""Walk along the decision boundary in a sparse norm, such as L1 or L0.

It keeps a score for changing each value, and asks about the projection of those scores, nudged, on a ball. The label
says whether the nudge helped. A value whose change keeps helping rises past its bound, and so keeps its place.
"""

import math

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.labels.walk import STARTS, Rays, ask
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Search, State
from jostle.attacks.smoothness import Smoothness
from jostle.spaces import Ball
from jostle.spaces.l0 import L0Ball

_NUDGE, _L0_NUDGE = 0.5, 0.8  # These are shares of the width of the bounds.
_PACE, _L0_PACE = 0.15, 0.09
_PULL = 0.01  # Each answer changes the ball's size by about this share.
_RETENTION = 0.999
_SETTLING = 0.5  # Nudges turn from smooth to rough at this pace.


class _SparseWalk(State):
    def __init__(self, region: Ball, start: Tensor) -> None:
        self.scores = 2 * start
        self.usual = region.bounded(start)  # This is the running mean of the trials.
        self.size, self.widest = region.extent(start).clamp(min=1e-9), region.widest
        down, up = region.headroom
        self.width = (up - down).minimum(spread_over(2 * self.size, start).clamp(min=1))  # It scales each nudge.
        self.streak = torch.zeros_like(self.size)  # This is the running mean of the answers: 1 for fooled, else -1.


def sparse_walk(cohort: Cohort) -> Search:
    device = cohort.rows.device
    layout = Layout(cohort.shape, device)
    crossing = yield from Rays(cohort, layout).nearest_crossing(STARTS)
    state = cohort.track(_SparseWalk(cohort.region, crossing.offset))
    strength, pace = (_L0_NUDGE, _L0_PACE) if isinstance(cohort.region, L0Ball) else (_NUDGE, _PACE)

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
