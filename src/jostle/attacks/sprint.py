"""A short gradient run toward one rival class. The evaluation runs many, and longer ones where they come close."""

import math

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.apgd import rival_margin
from jostle.attacks.protocol import Candidate, Cohort, Search, where

CLEAN, BEST, RANDOM, DIVERSE = range(4)  # where a run starts
MOMENTUM, FIRST, LAST, BLUR = 0.5, 1.0, 0.02, 0.0


def sprint(cohort: Cohort, *, steps: int) -> Search:
    """`state.rival` is the class to raise, and `state.start` one of the starts above."""
    s, region = cohort.state, cohort.region
    s.point = where(s.start == BEST, cohort.best(), region.clean)
    s.point = region.pull_in(s.point + region.random_offset(cohort.random) * spread_over(s.start >= RANDOM, s.point))
    if (s.start == DIVERSE).any():
        yield from _diversify(cohort)
    s.drift = torch.zeros_like(s.point)

    def lead(scores: Tensor, rows: Tensor) -> Tensor:
        return rival_margin(cohort, scores, rows)

    for step in cohort.steps(steps):
        region = cohort.region
        gradient = (yield Candidate(s.point, lead)).gradient
        scale = spread_over(gradient.flatten(1).abs().mean(1).clamp(min=1e-30), gradient)
        s.drift = s.drift.mul_(MOMENTUM).addcdiv_(gradient, scale)
        size = LAST + (FIRST - LAST) * (1 + math.cos(math.pi * step / steps)) / 2
        s.point = region.pull_in(torch.add(s.point, region.steepest(s.drift), alpha=size))
    yield Candidate(s.point)


def _diversify(cohort: Cohort) -> Search:
    """Two steps along a random mixture of the classes (Tashiro et al. 2020), so that runs end in different places."""
    s, chosen = cohort.state, cohort.state.start == DIVERSE
    mixture = 2 * cohort.random.uniform(s.clean_scores.shape[1]) - 1
    for _ in range(2):
        reply = yield Candidate(s.point, lambda scores, rows: (scores * mixture[rows]).sum(1), only=chosen)
        s.point = cohort.region.pull_in(s.point + cohort.region.steepest(reply.gradient))
