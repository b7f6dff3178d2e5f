"""Search for a patch by gradients: short runs from different places, and then a longer one from the best."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Loss, Reply, Search, State
from jostle.domains.pictures.patches.ascent import ascend, steps_of_a_run
from jostle.domains.pictures.patches.patch import Patch
from jostle.domains.pictures.patches.search import PatchSearch
from jostle.domains.pictures.patches.squares import as_planes, rectangles, square_sums
from jostle.goals.aim import nearest_rivals

_RIVALS = 9
_SCREENED = 12  # Every second run starts from the best of so many patches.
_SOFTNESS = 1.0  # A patch switches on units that are off at the input, so the ReLUs' slopes are this soft at first.
_SOFT_SHARE = 2 / 3  # They are exact after this share of a run.
_FOR_THE_BEST, _PACE_FROM_THE_BEST = 0.1, 0.5  # At least this share of the queries goes to the last run.
_AFTER_A_VISIT = 0.5  # A place counts for this share each time that a run has ended on it.


@dataclass
class _Runs(State):
    rivals: Tensor
    visits: Tensor  # This map counts the runs that have ended on each pixel.


def search_by_gradients(cohort: Cohort, queries: int) -> Search:
    search = PatchSearch(cohort)
    rivals = nearest_rivals(cohort.clean_scores, cohort.labels, _RIVALS)
    runs = cohort.track(_Runs(rivals, torch.zeros_like(search.current.sheet[:, 0])))

    def lead_of_rival(rank: int, scores: Tensor, rows: Tensor) -> Tensor:
        return cohort.aim.lead_of(runs.rivals[rows, rank % runs.rivals.shape[1]], scores, cohort.labels[rows])

    def gradient_at(loss: Loss, progress: float) -> Generator[Candidate, Reply, Tensor]:
        reply = yield from search.ask(search.current, loss, _SOFTNESS * max(0, 1 - progress / _SOFT_SHARE))
        return reply.gradient

    for number in cohort.steps():
        left = int((1 - _FOR_THE_BEST) * queries) - search.queries
        if number and left < steps_of_a_run(search) + _SCREENED:
            break
        loss: Loss = cohort.log_odds
        if number % 2:
            search.forget_margin()
            yield from search.screen(_SCREENED)
        else:
            loss = partial(lead_of_rival, number // 2 - 1) if number else loss
            yield from _begin_at_the_steepest_place(search, loss, runs.visits)
        yield from ascend(search, partial(gradient_at, loss), max(1, min(steps_of_a_run(search), left - 1)))
        runs.visits = runs.visits + rectangles(search.current.place, search.box.side, runs.visits.shape)
    search.begin_at(search.best)
    yield from ascend(search, partial(gradient_at, cohort.margin), queries - search.queries, _PACE_FROM_THE_BEST)


def _begin_at_the_steepest_place(search: PatchSearch, loss: Loss, visits: Tensor) -> Search:
    """One gradient at the input foretells what the best patch would gain at every place."""
    box = search.box
    gradient = (yield Candidate(box.clean, loss)).gradient
    search.queries += 1
    gains = torch.maximum(gradient * (box.high - box.clean), gradient * (box.low - box.clean))
    visited = square_sums(visits, box.side) / box.side.square()[:, None, None]
    merit = square_sums(as_planes(gains).sum(1), box.side) * _AFTER_A_VISIT**visited
    search.begin_at(Patch.untried(as_planes(gradient > 0).to(box.clean), box.best_place(merit)))
