"""Draw each input's nearest example in toward it, for as long as the model stays fooled."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Cohort, Method, Probe, Search, State, where
from jostle.spaces.l0 import L0Ball

STEPS = 12
_FIRST_CUT, _LEAST_CUT = 0.128, 0.0015  # These are shares of the distance.


@dataclass
class _TightenState(State):
    step: Tensor  # This leads to the nearest point that has fooled the model.
    cut: Tensor  # The next trial is shorter by this share.
    failed: Tensor  # A trial has failed, so the cuts now shrink.


def tighten(cohort: Cohort) -> Search:
    step = cohort.region.in_radii(cohort.best() - cohort.region.clean)
    state = cohort.track(_TightenState(step, torch.full_like(cohort.region.extent(step), _FIRST_CUT), ~cohort.live))
    for _ in cohort.steps(STEPS):
        region = cohort.region
        length = region.extent(state.step)
        cohort.give_up((state.cut < _LEAST_CUT) | (length == 0))
        if isinstance(region, L0Ball):
            trial = region.shrunk(state.step, length * (1 - state.cut))
            cohort.give_up(state.failed & (state.cut * region.norm(state.step) < 0.5))
        else:
            trial = state.step * spread_over(1 - state.cut, state.step)
        fooled = (yield Probe(region.moved(trial)[:, None])).margin[:, 0] > 0
        state.step, state.failed = where(fooled, trial, state.step), state.failed | ~fooled
        state.cut = torch.where(state.failed, state.cut / 2, (2 * state.cut).clamp(max=0.5))


TIGHTEN = Method(tighten, name="tighten", finds_nearest=True)
