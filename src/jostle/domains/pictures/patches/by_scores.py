"""Search for a patch by scores: screen places, repaint the best patch ever more finely, and start again elsewhere."""

import math
from collections.abc import Generator
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Reply, Search
from jostle.attacks.scores.square import RESCORE_EVERY
from jostle.domains.pictures.patches.ascent import ascend, steps_of_a_run
from jostle.domains.pictures.patches.patch import Patch
from jostle.domains.pictures.patches.search import PatchSearch

_QUERIES_FOR_A_VALUE = 3  # A run that is longer than this for each value of the patch gains little more.
_SHORTEST_RUN = 60
_SCREENING, _MOST_SCREENED = 0.3, 150  # A run opens with this share of its queries, up to a limit.
_FOR_THE_BEST = 0.15  # This share of the budget goes to the best patch of all runs.
_COARSE_SHARE = 0.6  # This share of a climb repaints rectangles. The rest flips one value after another.
_NARROWING_STEPS, _NARROWING_POWER = 10, 0.4  # These set how fast the rectangles shrink.
_MOVE_EVERY, _MOVE_A_WIDE_ONE_EVERY = 4, 12  # One step in so many moves the square.
_WIDE = 10  # From this side on, a move seldom pays.
_STRIDE = 7919  # This prime takes a sweep through all the pixels of a square, in a scattered order.


def search_by_scores(cohort: Cohort) -> Search:
    search = PatchSearch(cohort)
    if (cohort.best() != cohort.region.clean).any():  # An earlier attack has left a patch to beat.
        yield from search.offer(Patch.untried(search.current.sheet, search.current.place))
    for number in cohort.steps():
        left = int((1 - _FOR_THE_BEST) * cohort.budget) - search.queries
        usual = max(_SHORTEST_RUN, _QUERIES_FOR_A_VALUE * search.typical_side**2 * search.current.sheet.shape[1])
        if number and left < min(usual, cohort.budget) / 2:
            break
        if number:
            search.forget_margin()
        yield from _run(search, max(1, left // max(1, round(left / usual))))
    search.begin_at(search.best)
    yield from _climb(search, cohort.budget - search.queries)


def _run(search: PatchSearch, queries: int) -> Search:
    cohort, end = search.cohort, search.queries + queries
    if cohort.guide is not None:
        search.begin_at(Patch.striped(search.box, cohort.random))
        yield from ascend(search, partial(_surrogates_gradient, search), steps_of_a_run(search))
        yield from search.ask(search.current)
    yield from search.screen(min(math.ceil(_SCREENING * queries), _MOST_SCREENED))
    has_moved = search.best.margin != cohort.aim.margin(cohort.clean_scores, cohort.labels)
    # Labels give a climb nothing to follow, unless the patch in hand has been cut from one that fooled the model.
    carry_on = partial(_climb, search) if cohort.minimising or (has_moved & cohort.live).any() else search.screen
    yield from carry_on(end - search.queries)


def _surrogates_gradient(search: PatchSearch, progress: float) -> Generator[Candidate, Reply, Tensor]:
    cohort = search.cohort
    assert cohort.guide is not None
    reply = yield from search.ask(search.current)
    return cohort.guide(cohort.rows, reply.points, cohort.log_odds)


def _climb(search: PatchSearch, steps: int) -> Search:
    cohort = search.cohort
    move_every = _MOVE_EVERY if search.typical_side < _WIDE else _MOVE_A_WIDE_ONE_EVERY
    for step in cohort.steps(steps):
        if cohort.noisy and not step % RESCORE_EVERY:  # A lucky margin would otherwise never be beaten.
            yield from search.ask(search.current)
        if step >= _COARSE_SHARE * steps:
            trial = _with_one_value_flipped(search, step)
        elif (step + 1) % move_every:
            trial = _repainted(search, (1 + step / _NARROWING_STEPS) ** -_NARROWING_POWER)
        else:
            trial = _nudged(search, step // move_every)
        yield from search.offer(trial)


def _repainted(search: PatchSearch, widest: float) -> Patch:
    """Flip some channels of a random rectangle, whose sides are up to the share `widest` of the square's."""
    side, random = search.box.side[:, None], search.cohort.random
    size = 1 + (random.uniform(2) * side * widest).long()
    corner = (random.uniform(2) * (side - size + 1)).long()
    draws = random.uniform(search.current.sheet.shape[1])
    return search.current.flipped(corner, size, draws <= draws.amin(1, keepdim=True).clamp(min=0.5))


def _with_one_value_flipped(search: PatchSearch, step: int) -> Patch:
    side, channels = search.box.side[:, None], search.current.sheet.shape[1]
    pixel = step // channels * _STRIDE % side.square()
    channel = torch.arange(channels, device=side.device) == step % channels
    return search.current.flipped(torch.cat([pixel // side, pixel % side], 1), torch.ones_like(side), channel[None])


def _nudged(search: PatchSearch, turn: int) -> Patch:
    """Move the square by one pixel. It takes its content along on every second turn."""
    current = search.current
    place = search.box.nearest_place(current.place + (3 * search.cohort.random.uniform(2)).long() - 1)
    return current.moved_to(place) if turn % 2 else Patch.untried(current.sheet, place)
