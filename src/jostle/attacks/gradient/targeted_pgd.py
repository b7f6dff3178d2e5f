"""A short gradient run toward one rival class. The evaluation runs many, and more of them where they come close."""

import math
from enum import IntEnum

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Search, where
from jostle.goals import Aim

ANY = -1  # as a rival: all of them at once
_MOMENTUM = 0.5
_SOFT_SHARE = 0.7  # of the steps
_STEP_AFTER_RESET = 0.35  # in radii, so that the first steps do not undo the rest of the point
_SMALLEST_WINDOW, _WINDOW_RANGE = 0.03, 12  # a reset covers from this share of the input, to so many times that


class Start(IntEnum):
    """Where a run starts."""

    CLEAN = 0
    BEST = 1
    WINDOW_RESET = 2  # the best point, with one window set to a corner
    RANDOM = 3
    ODI = 4  # output-diversified initialisation (Tashiro et al. 2020)


def hardening(softness: float, progress: float) -> float:
    """Soft ReLUs show the way at first, and the true gradient finishes."""
    return softness * max(0, 1 - progress / _SOFT_SHARE)


def targeted_pgd(cohort: Cohort, *, steps: int, softness: float = 0) -> Search:
    """`state.rival` is the class to raise, and `state.start` a `Start`."""
    s, region = cohort.state, cohort.region
    s.point = where((s.start == Start.BEST) | (s.start == Start.WINDOW_RESET), cohort.best(), region.clean)
    if (s.start >= Start.RANDOM).any():
        s.point = region.pull_in(
            s.point + region.random_offset(cohort.random) * spread_over(s.start >= Start.RANDOM, s.point)
        )
    if (s.start == Start.WINDOW_RESET).any():
        s.point = where(s.start == Start.WINDOW_RESET, _window_reset(cohort), s.point)
    if (s.start == Start.ODI).any():
        yield from _odi(cohort)
    s.drift, s.size = (
        torch.zeros_like(s.point),
        torch.where(s.start == Start.WINDOW_RESET, _STEP_AFTER_RESET, 1.0).to(s.point.dtype),
    )

    def lead(scores: Tensor, rows: Tensor) -> Tensor:
        rival = s.rival[rows]
        one = cohort.aim.lead_of(rival.clamp(min=0), scores, cohort.labels[rows])
        return torch.where(rival == ANY, cohort.log_odds(scores, rows), one) if cohort.aim is Aim.LEAVE else one

    for step in cohort.steps(steps):
        soft = hardening(softness, step / steps)
        region, gradient = cohort.region, (yield Candidate(s.point, lead, softness=soft)).gradient
        scale = spread_over(gradient.flatten(1).abs().mean(1).clamp(min=1e-30), gradient)
        s.drift = s.drift.mul_(_MOMENTUM).addcdiv_(gradient, scale)
        size = spread_over(s.size * (0.51 + 0.5 * math.cos(math.pi * step / steps)), s.point)
        s.point = region.pull_in(torch.addcmul(s.point, region.steepest(s.drift), size))
    yield Candidate(s.point)


def _window_reset(cohort: Cohort) -> Tensor:
    """One of Square's moves, which gradient steps could not make: it leaves a local peak and keeps the rest."""
    point, region, layout = cohort.state.point, cohort.region, Layout(cohort.shape, cohort.rows.device)
    draws = cohort.random.uniform(1 + len(layout.spatial))
    colour = cohort.random.signs(1, *layout.along(layout.channel))[:, 0].expand_as(point).to(point.dtype)
    window = layout.loose_windows(draws[:, 1:], _SMALLEST_WINDOW * _WINDOW_RANGE ** draws[:, 0]).to(point.dtype)
    return region.pull_in(torch.lerp(point, region.clean + region.steepest(colour), window))


def _odi(cohort: Cohort) -> Search:
    """Two steps along a random mixture of the classes, so that runs end in different places."""
    s, chosen = cohort.state, cohort.state.start == Start.ODI
    mixture = 2 * cohort.random.uniform(s.clean_scores.shape[1]) - 1

    def mixed(scores: Tensor, rows: Tensor) -> Tensor:
        return (scores[:, : mixture.shape[1]] * mixture[rows]).sum(1)

    for _ in range(2):
        reply = yield Candidate(s.point, mixed, only=chosen)
        s.point = cohort.region.pull_in(s.point + cohort.region.steepest(reply.gradient))
