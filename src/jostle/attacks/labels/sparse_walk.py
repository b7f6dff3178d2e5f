"""The walk along the decision boundary, for L1 and L0.

It keeps a score for changing each value, and asks about the projection of those scores, nudged, on a ball. The label
says whether the nudge helped. A value whose change keeps helping rises past its bound, and so keeps its place.
"""

import math

import torch

from jostle.arrays import spread_over
from jostle.attacks.labels.walk import STARTS, ask, start
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Search
from jostle.attacks.smoothness import Smoothness

_NUDGE = {"l1": 0.5, "l0": 0.8}  # of the width of the bounds
_PACE = {"l1": 0.15, "l0": 0.09}
_PULL = 0.01  # how fast the ball's size changes
_RETENTION = 0.999
_SETTLING = 0.5  # how fast nudges turn from smooth to rough


def sparse_walk(cohort: Cohort) -> Search:
    s, device = cohort.state, cohort.rows.device
    layout = Layout(cohort.shape, device)
    prior = Smoothness(layout, 1.5, device)
    yield from start(cohort, prior, cohort.region.clean, s.clean_scores.argmax(1), STARTS)
    region = cohort.region
    s.scores, s.usual = 2 * s.offset, region.bounded(s.offset)
    s.size, s.widest = region.extent(s.offset).clamp(min=1e-9), region.widest
    s.width = (region.headroom[1] - region.headroom[0]).minimum(spread_over(2 * s.size, s.offset).clamp(min=1))
    s.streak = torch.zeros_like(s.size)

    for step in cohort.steps():
        if step % 64 == 0:
            prior = Smoothness(layout, 1.5, device, settled=_SETTLING * step / math.prod(cohort.shape))
        region, size = cohort.region, s.size if cohort.minimising else s.size.clamp(min=1)
        nudge = prior.draw(cohort.random).to(s.scores).mul_(s.width)
        trial = region.shrunk(s.scores.add(nudge, alpha=_NUDGE[region.name]), size)
        fooled = (yield ask(region, trial)).margin[:, 0] > 0
        if not cohort.minimising and (inside := fooled & (region.extent(trial) <= 1.001)).any():
            yield Candidate(region.moved(trial), only=inside)
        side = fooled.to(s.size) * 2 - 1
        s.streak = torch.lerp(s.streak, side, 0.2)
        surprise = spread_over(side - s.streak, trial)
        s.scores = torch.addcmul(s.scores * _RETENTION, trial - s.usual, surprise, value=_PACE[region.name])
        s.usual = torch.lerp(s.usual, trial, 0.05)
        s.size = (s.size * (1 - side * _PULL * (1 + 8 * s.streak**2))).minimum(s.widest)
