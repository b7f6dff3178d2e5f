"""The loop of the default attack, and when it leaves an input to the attack on labels."""

import math
from functools import singledispatch
from typing import Any, cast

import torch

from jostle.attacks.cover import cover
from jostle.attacks.protocol import Candidate, Cohort, Method, Search, labels_alone
from jostle.attacks.scores.linearise import linearised
from jostle.attacks.scores.memory.climb import Climb, Settings
from jostle.attacks.scores.memory.radius import follow_the_boundary
from jostle.attacks.scores.memory.state import SearchState
from jostle.attacks.scores.square import RESCORE_EVERY
from jostle.spaces import Box, Space
from jostle.spaces.box import ParameterBox

FEW_VALUES = 100  # in an input, up to which blind tries can find what the scores do not point to
_USUAL = Settings()


def memory_search(cohort: Cohort, settings: Settings, hand_over: bool) -> Search:
    patience = _patience(cohort) if hand_over else math.inf
    if not patience:
        return
    if cohort.minimising and not settings.onward:
        yield from linearised(cohort)
    s = SearchState(vars(cohort.state))
    cohort.state = cast(Any, s)
    climb = Climb(cohort, s, settings)
    s.silent = torch.ones_like(cohort.live)

    for step in cohort.steps():
        if climb.needs_a_plan:
            yield from climb.plan(step)
        trial, gradient = climb.propose()
        if not step and (settings.onward or (cohort.minimising and (cohort.best() != cohort.region.clean).any())):
            trial = cohort.best()
        change = climb.learn((yield Candidate(trial)), keeps_any=not step)
        if step < patience < math.inf:
            s.silent &= ~change.flatten(1).any(1)
        if step + 1 == patience:
            cohort.give_up(s.silent)
        resized = follow_the_boundary(cohort, s, climb.belief, gradient, step) if cohort.minimising else None
        if (everyone := cohort.noisy and step % RESCORE_EVERY == 0) or resized is not None:
            climb.rescore((yield Candidate(s.point, only=None if everyone else resized)))


def _patience(cohort: Cohort) -> float:
    """Steps to wait for a score to move, before leaving an input to the label-only attacks."""
    if isinstance(cohort.region, Box):
        return math.inf  # they work from outside the ball
    if math.prod(cohort.shape) <= FEW_VALUES:
        return max(1, min(cohort.budget // 3, 1000))
    return 0 if len(cohort) >= 4 and labels_alone(cohort.state.clean_scores) else 20


@singledispatch
def search_for_space(space: Space, cohort: Cohort, usual: Search) -> Search:
    """Return the search by scores that suits a space. A kind of space that needs its own registers it here."""
    return usual


@search_for_space.register
def _cover_parameters(space: ParameterBox, cohort: Cohort, usual: Search) -> Search:
    return cover(cohort)


def method(then: Method | None = None, settings: Settings = _USUAL) -> Method:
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
