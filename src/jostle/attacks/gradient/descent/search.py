"""Keep an estimate of the distance to each rival class, and give further runs to those that seem nearest."""

import math
from functools import partial

import torch

from jostle.attacks.gradient.descent.rounds import STANDARD, DescentRound, Origin, fitted
from jostle.attacks.gradient.descent.run import Best, Run
from jostle.attacks.protocol import Candidate, Cohort, Method, Search
from jostle.goals import Aim
from jostle.goals.aim import leads, nearest_rivals

_RIVALS = 9


def descent(cohort: Cohort, _rounds: tuple[DescentRound, ...] = STANDARD) -> Search:
    """With a radius, it stops at that radius, and leaves out inputs that are far beyond it."""
    s, clean = cohort.state, cohort.region.clean
    s.rivals = nearest_rivals(s.clean_scores, cohort.labels, _RIVALS if cohort.aim is Aim.LEAVE else 1)
    count, s.clean_leads = s.rivals.shape[1], leads(s.clean_scores, cohort.labels)
    s.estimates, s.found = clean.new_full(s.rivals.shape, math.inf), clean.new_full(cohort.labels.shape, math.inf)
    s.sure, s.best_steps = torch.zeros_like(s.rivals).bool(), clean.new_zeros(*s.rivals.shape, *cohort.shape)

    for rules in fitted(_rounds, count, cohort.budget):
        s.ranking = s.estimates.argsort(dim=1, stable=True)
        for place in cohort.steps(min(rules.rivals, count)):
            slots = s.ranking[:, place, None]
            if (going := cohort.live & _is_near(cohort, rules, slots)).any():
                run = Run(cohort, rules, going, s.rivals.gather(1, slots)[:, 0])
                best = yield from run.search(s.best_steps[run.rows, slots[run.rows, 0]])
                _record(cohort, run, best, replaces=rules.origin is Origin.BEST)
    if not cohort.minimising:
        nearest = s.best_steps[torch.arange(len(cohort), device=clean.device), s.estimates.argmin(1)]
        yield Candidate(cohort.region.moved(nearest))


def _is_near(cohort: Cohort, rules: DescentRound, slots: torch.Tensor) -> torch.Tensor:
    estimates = cohort.state.estimates
    if rules.within is None:
        return cohort.live
    least = estimates.amin(1) if cohort.minimising else estimates.amin(1).clamp(max=1)
    near: torch.Tensor = estimates.gather(1, slots)[:, 0] <= rules.within * least
    return near


def _record(cohort: Cohort, run: Run, best: Best, replaces: bool) -> None:
    """A run from the best point puts right a guess that was too low. A new rival takes the place of the farthest."""
    s, rows = cohort.state, run.rows
    followed, slots = (s.rivals[rows] == best.rival[:, None]).max(1)
    slots = torch.where(followed, slots, s.estimates[rows].argmax(1))
    corrected = replaces & best.estimate.isfinite() & ~s.sure[rows, slots]
    kept = (best.estimate <= s.estimates[rows, slots]) | corrected
    at = rows[kept], slots[kept]
    s.estimates[at], s.best_steps[at] = best.estimate[kept], best.step[kept]
    s.rivals[at], s.sure[at] = best.rival[kept], best.sure[kept]


def method(rounds: tuple[DescentRound, ...] = STANDARD) -> Method:
    return Method(partial(descent, _rounds=rounds), name="descent", footprint=lambda values: 2, finds_nearest=True)
