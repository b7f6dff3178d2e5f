"""A patch is searched by the stages of any ball, with its own searches in place of the usual ones."""

from dataclasses import replace

from jostle.attacks.gradient.descent import QUICK, THOROUGH, DescentRound
from jostle.attacks.gradient.descent.search import descent_for_space
from jostle.attacks.protocol import Cohort, Search
from jostle.attacks.scores.memory.search import search_for_space
from jostle.domains.pictures.patches.by_gradients import search_by_gradients
from jostle.domains.pictures.patches.by_scores import search_by_scores
from jostle.domains.pictures.patches.space import PatchBox
from jostle.errors import InputError
from jostle.evaluation.stage import Strategy
from jostle.evaluation.strategies.ball import Additions, ball_strategy
from jostle.evaluation.strategies.options import StrategyOptions

# The search by gradients takes at most so many queries. An effort is known by the rounds that it gives a descent.
_QUERIES, _USUAL_QUERIES = {QUICK: 150, THOROUGH: 5000}, 800
_QUICKLY_SMALLEST = 50  # With no size, every input takes all the queries, so a quick look gets fewer.


def patch_strategy(options: StrategyOptions, additions: Additions) -> Strategy:
    if options.proving is not None and options.proving.asked:
        raise InputError("No prover covers a patch, since it may be anywhere. Leave prove out.")
    return ball_strategy(replace(options, proving=None), additions)


@descent_for_space.register
def _by_gradients(space: PatchBox, cohort: Cohort, rounds: tuple[DescentRound, ...]) -> Search:
    queries = _QUICKLY_SMALLEST if cohort.minimising and rounds == QUICK else _QUERIES.get(rounds, _USUAL_QUERIES)
    return search_by_gradients(cohort, min(queries, cohort.budget))


@search_for_space.register
def _by_scores(space: PatchBox, cohort: Cohort, usual: Search) -> Search:
    return search_by_scores(cohort)
