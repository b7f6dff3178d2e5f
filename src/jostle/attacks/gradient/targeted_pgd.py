"""Make a short gradient run toward one rival class. An evaluation makes many, and more where they come close."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Reply, Search, State, where
from jostle.goals import Aim

ANY = -1  # This stands for all the rivals at once.
_MOMENTUM = 0.5
_SOFT_SHARE = 0.7  # This share of the steps uses soft ReLUs.
_STEP_AFTER_RESET = 0.35  # Steps are so many radii long after a reset, lest they undo the rest of the point.
_SMALLEST_WINDOW, _WINDOW_RANGE = 0.03, 12  # A reset covers from this share of the input to so many times that.


class Start(IntEnum):
    CLEAN = 0
    BEST = 1
    WINDOW_RESET = 2  # This is the best point, with one window set to a corner.
    RANDOM = 3
    ODI = 4  # This is output-diversified initialisation (Tashiro et al. 2020).


@dataclass
class _TargetedState(State):
    point: Tensor
    rival: Tensor
    momentum: Tensor
    size: Tensor  # The first step is so many radii long.


def hardening(softness: float, progress: float) -> float:
    """Return the softness at this stage of a run. Soft ReLUs show the way at first, and the true gradient finishes."""
    return softness * max(0, 1 - progress / _SOFT_SHARE)


def targeted_pgd(cohort: Cohort, *, steps: int, softness: float = 0) -> Search:
    """The task supplies `rival`, which is the class to raise, and `start`, which holds a `Start` for each input."""
    start: Tensor = cohort.state.start
    region, resets = cohort.region, start == Start.WINDOW_RESET
    point = where((start == Start.BEST) | resets, cohort.best(), region.clean)
    if (at_random := start >= Start.RANDOM).any():
        point = region.pull_in(point + region.random_offset(cohort.random) * spread_over(at_random, point))
    if resets.any():
        point = where(resets, _window_reset(cohort, point), point)
    if (diversified := start == Start.ODI).any():
        point = yield from _odi(cohort, point, diversified)
    size = torch.where(resets, _STEP_AFTER_RESET, 1.0).to(point.dtype)
    state = cohort.track(_TargetedState(point, cohort.state.rival, torch.zeros_like(point), size))

    def lead(scores: Tensor, rows: Tensor) -> Tensor:
        rival = state.rival[rows]
        one = cohort.aim.lead_of(rival.clamp(min=0), scores, cohort.labels[rows])
        return torch.where(rival == ANY, cohort.log_odds(scores, rows), one) if cohort.aim is Aim.LEAVE else one

    for step in cohort.steps(steps):
        soft = hardening(softness, step / steps)
        region, gradient = cohort.region, (yield Candidate(state.point, lead, softness=soft)).gradient
        scale = spread_over(gradient.flatten(1).abs().mean(1).clamp(min=1e-30), gradient)
        state.momentum = state.momentum.mul_(_MOMENTUM).addcdiv_(gradient, scale)
        size = spread_over(state.size * (0.51 + 0.5 * math.cos(math.pi * step / steps)), state.point)
        state.point = region.pull_in(torch.addcmul(state.point, region.steepest(state.momentum), size))
    yield Candidate(state.point)


def _window_reset(cohort: Cohort, point: Tensor) -> Tensor:
    """Make one of Square's moves, which can leave a local peak and keep the rest. Gradient steps could not."""
    region, layout = cohort.region, Layout(cohort.shape, cohort.rows.device)
    draws = cohort.random.uniform(1 + len(layout.spatial))
    colour = cohort.random.signs(1, *layout.along(layout.channel))[:, 0].expand_as(point).to(point.dtype)
    window = layout.loose_windows(draws[:, 1:], _SMALLEST_WINDOW * _WINDOW_RANGE ** draws[:, 0]).to(point.dtype)
    return region.pull_in(torch.lerp(point, region.clean + region.steepest(colour), window))


def _odi(cohort: Cohort, point: Tensor, chosen: Tensor) -> Generator[Candidate, Reply, Tensor]:
    """Take two steps along a random mixture of the classes, so that runs end in different places."""
    mixture = 2 * cohort.random.uniform(cohort.clean_scores.shape[1]) - 1

    def mixed(scores: Tensor, rows: Tensor) -> Tensor:
        return (scores[:, : mixture.shape[1]] * mixture[rows]).sum(1)

    for _ in range(2):
        reply = yield Candidate(point, mixed, only=chosen)
        point = cohort.region.pull_in(point + cohort.region.steepest(reply.gradient))
    return point
