"""Signed gradient steps on the content of a patch."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Reply, Search, State
from jostle.domains.pictures.patches.patch import as_sheet
from jostle.domains.pictures.patches.search import PatchSearch
from jostle.domains.pictures.patches.squares import as_planes, rectangles, square_sums

# Given how far a run has come, from 0 to 1, this asks about the patch in hand and returns the gradient there.
GradientAt = Callable[[float], Generator[Candidate, Reply, Tensor]]

# A few pixels belong at their bounds, and many interact. So the larger a patch, the shorter and the more its steps.
_STEP_TIMES_SIDE, _STEP_SIZES = 2.5, (0.12, 0.8)  # A step is a share of the range between the bounds.
_STEPS_FOR_A_PIXEL, _FEWEST_STEPS, _MOST_STEPS = 2.5, 10, 60
_LAST_STEP = 0.25  # Steps shrink to this share of the first.
_MOMENTUM = 0.5
_WIDEST_TO_SLIDE = 6  # A wider patch would lose more work by sliding than it gains.
_TRUST_OUTSIDE = 0.7  # Outside the square, a gain is only foretold, and counts for this share.


@dataclass
class _Heading(State):
    slopes: Tensor


def steps_of_a_run(search: PatchSearch) -> int:
    return min(max(int(_STEPS_FOR_A_PIXEL * search.typical_side), _FEWEST_STEPS), _MOST_STEPS)


def ascend(search: PatchSearch, gradient_at: GradientAt, steps: int, pace: float = 1) -> Search:
    """Improve the patch in hand. Every step's length is multiplied by `pace`."""
    cohort, patch = search.cohort, search.current
    heading = cohort.track(_Heading(torch.zeros_like(patch.sheet)))
    for step in cohort.steps(steps):
        progress, side = step / steps, search.box.side
        gradient = as_planes((yield from gradient_at(progress)))
        square = rectangles(patch.place, side, gradient.shape)
        strength = (gradient.abs() * square[:, None]).sum((1, 2, 3), keepdim=True)
        heading.slopes = _MOMENTUM * heading.slopes + gradient / torch.where(strength > 0, strength, 1)
        size = (_STEP_TIMES_SIDE / side).clamp(*_STEP_SIZES) * pace * (1 - (1 - _LAST_STEP) * progress)
        patch.sheet = (patch.sheet + size[:, None, None, None] * heading.slopes.sign()).clamp(0, 1)
        if (may_slide := (side <= _WIDEST_TO_SLIDE) & (patch.margin <= 0)).any():
            patch.place = torch.where(may_slide[:, None], _better_place(search, heading.slopes, square), patch.place)
        if cohort.minimising:
            search.resize(heading.slopes.abs().sum(1))


def _better_place(search: PatchSearch, slopes: Tensor, square: Tensor) -> Tensor:
    """The whole sheet takes every step, so the gradient says what showing any other square of it would gain."""
    box = search.box
    gains = (slopes * (search.current.sheet - as_sheet(box.clean, box))).sum(1)
    return box.best_place(square_sums(torch.where(square, gains, _TRUST_OUTSIDE * gains), box.side))
