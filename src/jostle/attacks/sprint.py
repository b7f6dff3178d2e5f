"""A short gradient run toward one rival class. The evaluation runs many, and more of them where they come close."""

import math

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Search, margin, where

CLEAN, BEST, KICKED, RANDOM, DIVERSE = range(5)  # where a run starts
ANY = -1  # as a rival: all of them at once


def sprint(cohort: Cohort, *, steps: int) -> Search:
    """`state.rival` is the class to raise, and `state.start` one of the starts above."""
    s, region = cohort.state, cohort.region
    s.point = where((s.start == BEST) | (s.start == KICKED), cohort.best(), region.clean)
    if (s.start >= RANDOM).any():
        s.point = region.pull_in(
            s.point + region.random_offset(cohort.random) * spread_over(s.start >= RANDOM, s.point)
        )
    if (s.start == KICKED).any():
        s.point = where(s.start == KICKED, _kicked(cohort), s.point)
    if (s.start == DIVERSE).any():
        yield from _diversify(cohort)
    s.drift, s.size = torch.zeros_like(s.point), torch.where(s.start == KICKED, 0.35, 1.0).to(s.point.dtype)

    def lead(scores: Tensor, rows: Tensor) -> Tensor:
        if cohort.targeted:
            return margin(scores, cohort.labels[rows], True)
        own, rival = cohort.labels[rows, None], s.rival[rows, None]
        together = scores.scatter(1, own, -math.inf).logsumexp(1, keepdim=True)
        return (torch.where(rival == ANY, together, scores.gather(1, rival.clamp(min=0))) - scores.gather(1, own))[:, 0]

    for step in cohort.steps(steps):
        region, gradient = cohort.region, (yield Candidate(s.point, lead)).gradient
        scale = spread_over(gradient.flatten(1).abs().mean(1).clamp(min=1e-30), gradient)
        s.drift = s.drift.mul_(0.5).addcdiv_(gradient, scale)
        size = spread_over(s.size * (0.51 + 0.5 * math.cos(math.pi * step / steps)), s.point)
        s.point = region.pull_in(torch.addcmul(s.point, region.steepest(s.drift), size))
    yield Candidate(s.point)


def _kicked(cohort: Cohort) -> Tensor:
    """One of Square's moves, which gradient steps could not make: it leaves a local peak and keeps the rest."""
    point, region, layout = cohort.state.point, cohort.region, Layout(cohort.shape, cohort.rows.device)
    draws = cohort.random.uniform(1 + len(layout.spatial))
    colour = cohort.random.signs(1, *layout.along(layout.channel))[:, 0].expand_as(point).to(point.dtype)
    window = layout.loose_windows(draws[:, 1:], 0.03 * 12 ** draws[:, 0]).to(point.dtype)
    return region.pull_in(torch.lerp(point, region.clean + region.steepest(colour), window))


def _diversify(cohort: Cohort) -> Search:
    """Two steps along a random mixture of the classes (Tashiro et al. 2020), so that runs end in different places."""
    s, chosen = cohort.state, cohort.state.start == DIVERSE
    mixture = 2 * cohort.random.uniform(s.clean_scores.shape[1]) - 1

    def mixed(scores: Tensor, rows: Tensor) -> Tensor:
        return (scores[:, : mixture.shape[1]] * mixture[rows]).sum(1)

    for _ in range(2):
        reply = yield Candidate(s.point, mixed, only=chosen)
        s.point = cohort.region.pull_in(s.point + cohort.region.steepest(reply.gradient))
