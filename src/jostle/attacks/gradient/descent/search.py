"""Keep an estimate of the distance to each rival class, and give further runs to those that seem nearest."""

from functools import partial, singledispatch

import torch
from torch import Tensor

from jostle.attacks.gradient.descent.rounds import STANDARD, DescentRound, DescentStart, fitted
from jostle.attacks.gradient.descent.run import BestPoint, DescentRun, DescentState
from jostle.attacks.protocol import Candidate, Cohort, Method, Search
from jostle.goals import Aim
from jostle.goals.aim import nearest_rivals
from jostle.spaces import Space

_RIVALS = 9
_AGREEMENT = 1.15  # Two estimates of a distance agree if neither is more than so many times the other.
_AGREEING_SHARE = 0.8
_LEAST_TO_JUDGE = 3  # Fewer inputs than this cannot show that a model is nearly linear.


def descent(cohort: Cohort, _rounds: tuple[DescentRound, ...] = STANDARD) -> Search:
    return descent_for_space(cohort.region, cohort, _rounds)


@singledispatch
def descent_for_space(space: Space, cohort: Cohort, rounds: tuple[DescentRound, ...]) -> Search:
    """This is the descent in a norm ball. A kind of space that needs its own registers it here.

    If there is a radius, the search stops at it, and leaves out inputs that are far beyond it.
    """
    rivals = nearest_rivals(cohort.clean_scores, cohort.labels, _RIVALS if cohort.aim is Aim.LEAVE else 1)
    state = cohort.track(DescentState(cohort, rivals))
    is_curved = True
    for rules in fitted(rounds, rivals.shape[1], cohort.budget):
        if rules.where_curved and not is_curved:
            continue
        state.ranking = state.estimates.argsort(dim=1, stable=True)
        for place in cohort.steps(min(rules.rivals, rivals.shape[1])):
            slots = state.ranking[:, place, None]
            going = cohort.live & _is_near(cohort, state.estimates, rules, slots)
            if (going := going & state.found.isinf() if rules.as_last_resort else going).any():
                run = DescentRun(cohort, state, rules, going, state.rivals.gather(1, slots)[:, 0])
                best = yield from run.search(state.best_steps[run.rows, slots[run.rows, 0]])
                if rules.is_trial:
                    is_curved = _disagree(state.estimates[run.rows].amin(1), best.estimate)
                _record(state, run.rows, best, replaces=rules.start is DescentStart.BEST)
    if not cohort.minimising:
        nearest = state.best_steps[torch.arange(len(cohort), device=rivals.device), state.estimates.argmin(1)]
        yield Candidate(cohort.region.moved(nearest))


def _disagree(from_near: Tensor, from_far: Tensor) -> bool:
    """Return true unless runs from the input and from noise came to about the same distances."""
    ratios = from_far / from_near
    agree = (ratios > 1 / _AGREEMENT) & (ratios < _AGREEMENT)
    return len(ratios) < _LEAST_TO_JUDGE or float(agree.float().mean()) < _AGREEING_SHARE


def _is_near(cohort: Cohort, estimates: Tensor, rules: DescentRound, slots: Tensor) -> Tensor:
    if rules.within is None:
        return cohort.live
    least = estimates.amin(1) if cohort.minimising else estimates.amin(1).clamp(max=1)
    return estimates.gather(1, slots)[:, 0] <= rules.within * least


def _record(state: DescentState, rows: Tensor, best: BestPoint, replaces: bool) -> None:
    """A run from the best point puts right a guess that was too low. A new rival takes the place of the farthest."""
    followed, slots = (state.rivals[rows] == best.rival[:, None]).max(1)
    slots = torch.where(followed, slots, state.estimates[rows].argmax(1))
    corrected = replaces & best.estimate.isfinite() & ~state.sure[rows, slots]
    kept = (best.estimate <= state.estimates[rows, slots]) | corrected
    at = rows[kept], slots[kept]
    state.estimates[at], state.best_steps[at] = best.estimate[kept], best.step[kept]
    state.rivals[at], state.sure[at] = best.rival[kept], best.sure[kept]


def method(rounds: tuple[DescentRound, ...] = STANDARD) -> Method:
    return Method(partial(descent, _rounds=rounds), name="descent", footprint=lambda values: 2, finds_nearest=True)
