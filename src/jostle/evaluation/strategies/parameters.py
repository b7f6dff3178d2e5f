"""The stages that search a box of a few parameters. They need no gradient and no scores, so nothing can mask them."""

from collections.abc import Sequence
from functools import partial

from jostle.attacks.cover import COVER, COVERING_SHARE
from jostle.engine.objectives import FULL_ROUNDS, Smallest
from jostle.errors import InputError
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics import coverage
from jostle.evaluation.diagnostics.catalogue import DIAGNOSTICS, OF_A_GUIDED_SEARCH
from jostle.evaluation.diagnostics.shaped_scores import probe_the_boundary
from jostle.evaluation.stage import Diagnostic, Stage, Strategy
from jostle.evaluation.strategies.clean_pass import clean_pass
from jostle.evaluation.strategies.closing import closing_stage
from jostle.evaluation.strategies.further_attacks import further_attack_stages
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.evaluation.tally import Family

_FOR_BISECTING = 4  # With no radius, the search covers one box after another, and gets so many times the queries.


def parameter_strategy(options: StrategyOptions, own_diagnostics: Sequence[Diagnostic]) -> Strategy:
    if options.proving is not None and options.proving.asked:
        raise InputError("Nothing can be proved under this threat, since its range is only sampled. Leave prove out.")
    if options.has_surrogates:
        raise InputError("This threat is searched without gradients, so it has no use for a surrogate. Leave it out.")
    general = (one for one in DIAGNOSTICS if one not in OF_A_GUIDED_SEARCH)
    diagnostics = (*own_diagnostics, *general, coverage.DIAGNOSTIC)
    stages = (
        Stage("boundary probe", probe_the_boundary, needs_survivors=False),
        Stage("cover", _cover),
        *further_attack_stages(options.further_attacks),
        closing_stage(diagnostics),
    )
    return Strategy(partial(clean_pass, diagnostics), stages, diagnostics)


def _cover(context: StageContext) -> None:
    parameters, is_bisected = context.clean.shape[1], isinstance(context.plan.objective, Smallest)
    allowance = min(context.schedule.cover_queries * parameters * (_FOR_BISECTING if is_bisected else 1), context.spare)
    launch.attack(context, Family.COVER, COVER, context.survivors, allowance)
    measured = context.measured[coverage.Coverage]
    measured.parameters = parameters
    measured.covering_points = int(COVERING_SHARE * (allowance // FULL_ROUNDS if is_bisected else allowance))
