"""The stages that search a box of a few parameters. They need no gradient and no scores, so nothing can mask them."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from jostle.attacks.cover import COVER, covering_points, evenly_spread
from jostle.attacks.outward import outward, rung_count
from jostle.attacks.protocol import Method
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.errors import InputError
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics import coverage
from jostle.evaluation.diagnostics.catalogue import DIAGNOSTICS, OF_A_GUIDED_SEARCH
from jostle.evaluation.diagnostics.shaped_scores import probe_the_boundary
from jostle.evaluation.launch import Guidance
from jostle.evaluation.stage import Diagnostic, Stage, Strategy
from jostle.evaluation.strategies.candidates import CANDIDATES
from jostle.evaluation.strategies.clean_pass import clean_pass
from jostle.evaluation.strategies.closing import closing_stage
from jostle.evaluation.strategies.further_attacks import further_attack_stages
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.evaluation.tally import Family

_MOST_FOR_THE_SMALLEST = 3  # With no radius, an input may take so many times the usual queries.
_TRIAL_PLACES = 4096  # The widest gap between the covering points is sought among so many places.


def parameter_strategy(options: StrategyOptions, own_diagnostics: Sequence[Diagnostic]) -> Strategy:
    if options.proving is not None and options.proving.asked:
        raise InputError("Nothing can be proved under this threat, since its range is only sampled. Leave prove out.")
    if options.has_surrogates:
        raise InputError("This threat is searched without gradients, so it has no use for a surrogate. Leave it out.")
    general = (one for one in DIAGNOSTICS if one not in OF_A_GUIDED_SEARCH)
    diagnostics = (*own_diagnostics, *general, coverage.DIAGNOSTIC)
    stages = (
        Stage("boundary probe", probe_the_boundary, needs_survivors=False),
        CANDIDATES,
        Stage("cover", _cover, objective=WithinRadius),
        Stage("outward", _search_outward, objective=Smallest),
        *further_attack_stages(options.further_attacks),
        closing_stage(diagnostics),
    )
    return Strategy(partial(clean_pass, diagnostics), stages, diagnostics)


def _cover(context: StageContext) -> None:
    allowance = min(context.schedule.cover_queries, context.spare)
    launch.attack(context, Family.COVER, COVER, context.survivors, allowance)
    covering = evenly_spread(covering_points(allowance), context.clean.shape[1])
    trials = torch.quasirandom.SobolEngine(covering.shape[1]).draw(_TRIAL_PLACES)
    gap = float(torch.cdist(trials, covering, p=math.inf).amin(1).max())
    measured = context.measured[coverage.Coverage]
    measured.allowance = allowance
    measured.how_finely = (
        f"Each robust input withstood {len(covering):,} changes spread over the range, and a search near the most "
        f"harmful of them. The nearest amount that was tried is never more than about {gap:.0%} of the range away."
    )


def _search_outward(context: StageContext) -> None:
    allowance = min(_MOST_FOR_THE_SMALLEST * context.schedule.cover_queries, context.spare)
    queries = max(1, allowance // _MOST_FOR_THE_SMALLEST)
    method = Method(partial(outward, queries=queries), finds_nearest=True)
    launch.attack(context, Guidance(Family.COVER, around=context.judge.space), method, context.survivors, context.spare)
    measured = context.measured[coverage.Coverage]
    measured.allowance = queries
    measured.how_finely = (
        f"Each input was tried at up to {rung_count(queries)} growing amounts in every direction, and "
        "its first failure "
        "was then narrowed down."
    )
