"""Run the default attack, and leave an input to the attack on labels if its scores never move."""

import math
from functools import singledispatch

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.cover import cover
from jostle.attacks.protocol import Candidate, Cohort, Method, Search, labels_alone
from jostle.attacks.scores.linearise import linearised
from jostle.attacks.scores.memory.belief import Belief
from jostle.attacks.scores.memory.climb import Climb, SearchSettings
from jostle.attacks.scores.memory.position import Position
from jostle.attacks.scores.square import RESCORE_EVERY
from jostle.spaces import Box, Space
from jostle.spaces.box import ParameterBox
from jostle.spaces.l0 import L0Ball

FEW_VALUES = 100  # With up to so many values in an input, blind tries can find what the scores do not point to.
_USUAL = SearchSettings()
_SHRINK_EVERY, _GROW_EVERY = 4, 16  # With no radius, a ball may shrink, and grow, after so many steps.
_LEAST_CUT = 0.985


def memory_search(cohort: Cohort, settings: SearchSettings, hand_over: bool) -> Search:
    patience = _patience(cohort) if hand_over else math.inf
    if not patience:
        return
    if cohort.minimising and not settings.onward:
        yield from linearised(cohort)
    climb = cohort.track(Climb(cohort, settings))

    for step in cohort.steps():
        if climb.needs_a_plan:
            yield from climb.plan(step)
        trial, gradient = climb.propose()
        if not step and (settings.onward or (cohort.minimising and (cohort.best() != cohort.region.clean).any())):
            trial = cohort.best()
        change = climb.learn((yield Candidate(trial)), keeps_any=not step)
        if step < patience < math.inf:
            climb.silent &= ~change.flatten(1).any(1)
        if step + 1 == patience:
            cohort.give_up(climb.silent)
        resized = None
        if cohort.minimising and step % _SHRINK_EVERY == 0:
            resized = _resize_balls(cohort, climb.position, climb.belief, gradient, step)
        if (everyone := cohort.noisy and step % RESCORE_EVERY == 0) or resized is not None:
            climb.rescore((yield Candidate(climb.position.point, only=None if everyone else resized)))


def _patience(cohort: Cohort) -> float:
    """Return how many steps to wait for a score to move, before leaving an input to the attack on labels."""
    if isinstance(cohort.region, Box):
        return math.inf  # That attack works from outside the ball.
    if math.prod(cohort.shape) <= FEW_VALUES:
        return max(1, min(cohort.budget // 3, 1000))
    return 0 if len(cohort) >= 4 and labels_alone(cohort.clean_scores) else 20


@singledispatch
def search_for_space(space: Space, cohort: Cohort, usual: Search) -> Search:
    """Return the search by scores that suits a space. A kind of space that needs its own registers it here."""
    return usual


@search_for_space.register
def _cover_parameters(space: ParameterBox, cohort: Cohort, usual: Search) -> Search:
    return cover(cohort)


def method(then: Method | None = None, settings: SearchSettings = _USUAL) -> Method:
    """Cohorts are large, since their inputs teach each other."""

    def search(cohort: Cohort) -> Search:
        return search_for_space(cohort.region, cohort, memory_search(cohort, settings, hand_over=then is not None))

    return Method(
        search,
        name="auto",
        footprint=lambda values: 0.2,
        most_inputs=256,
        finds_nearest=True,
        uses_surrogates=True,
        then=then,
    )


def _resize_balls(cohort: Cohort, position: Position, belief: Belief, gradient: Tensor, step: int) -> Tensor | None:
    """Follow the boundary by the secant through the clean input. Return the inputs that must be scored again."""
    region = cohort.region
    factor = (position.gap / (position.gap - position.left).clamp(min=1e-30)).clamp(0.5, 2).flatten()
    nearest = region.length(cohort.best() - region.clean)
    most = torch.where(nearest > 0, _LEAST_CUT * nearest, region.widest)
    may_grow = step and not step % _GROW_EVERY
    factor = torch.minimum(factor if may_grow else factor.clamp(max=1), most)
    resized = cohort.live & ((factor < 1) | (factor > 1.01))
    if not resized.any():
        return None
    factor = torch.where(resized, factor, 1)
    cohort.region = smaller = region.sized(factor)
    if isinstance(region, L0Ball) and isinstance(smaller, L0Ball):  # The pixels that do least are the ones to go.
        held = region.in_radii(position.point - region.clean)
        position.point = region.moved(smaller.best_part(held, gradient, torch.ones_like(factor)))
        return resized & (smaller.count != region.count)
    position.point = smaller.pull_in(torch.lerp(region.clean, position.point, spread_over(factor, position.point)))
    belief.rescale(factor[:, None, None])
    return resized
