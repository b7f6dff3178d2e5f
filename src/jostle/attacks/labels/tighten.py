"""Draw each input's nearest example in toward it, for as long as the model stays fooled."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Cohort, Method, Probe, Search, where

STEPS = 12
_FIRST_CUT, _LEAST_CUT = 0.128, 0.0015  # of the distance
_PAST = 3e-4  # of the clean margin


def just_past(cohort: Cohort) -> Tensor:
    """The margin to aim for: near the boundary, but clear of rounding."""
    s = cohort.state
    return torch.maximum(2 * s.rounding, _PAST * cohort.aim.margin(s.clean_scores, cohort.labels).abs())


def tighten(cohort: Cohort) -> Search:
    s = cohort.state
    s.step = cohort.region.in_radii(cohort.best() - cohort.region.clean)
    s.cut, s.failed = torch.full_like(cohort.region.extent(s.step), _FIRST_CUT), ~cohort.live
    for _ in cohort.steps(STEPS):
        region = cohort.region
        length = region.extent(s.step)
        cohort.give_up((s.cut < _LEAST_CUT) | (length == 0))
        if region.name == "l0":
            trial = region.shrunk(s.step, length * (1 - s.cut))
            cohort.give_up(s.failed & (s.cut * region.norm(s.step) < 0.5))
        else:
            trial = s.step * spread_over(1 - s.cut, s.step)
        fooled = (yield Probe(region.moved(trial)[:, None])).margin[:, 0] > 0
        s.step, s.failed = where(fooled, trial, s.step), s.failed | ~fooled
        s.cut = torch.where(s.failed, s.cut / 2, (2 * s.cut).clamp(max=0.5))


TIGHTEN = Method(tighten, name="tighten", finds_nearest=True)
