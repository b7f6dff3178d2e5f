"""The last word on each input at one radius."""

from collections.abc import Sequence
from functools import partial

from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.no_gradient import MissingGradient
from jostle.evaluation.diagnostics.random_outputs import FinalDraws
from jostle.evaluation.measurements import Measurements
from jostle.evaluation.stage import Diagnostic, Stage
from jostle.evaluation.tally import Family, Tally


def closing_stage(diagnostics: Sequence[Diagnostic]) -> Stage:
    return Stage("end", partial(_close, diagnostics), needs_survivors=False, closes=True)


def _close(diagnostics: Sequence[Diagnostic], context: StageContext) -> None:
    outcomes, measured, plan = context.outcomes, context.measured, context.plan
    judged = context.judge.undecided()
    affordable = plan.budget - plan.reserve - int(outcomes.queries[judged].max()) if len(judged) else 0
    draws = max(0, min(context.final_draws, affordable))
    context.judge.close(draws, _main_family(measured).value, last=context.radius == len(plan.threats) - 1)
    measured[FinalDraws].final_draws = max(measured[FinalDraws].final_draws, draws)
    measured[Tally].survivors = len(context.survivors)
    for diagnostic in diagnostics:
        if diagnostic.at_close is not None:
            diagnostic.at_close(context)


def _main_family(measured: Measurements) -> Family:
    """Return the family that gets the credit where only the final draws show a point to be an example."""
    if measured[Tally].ran(Family.GUIDED):
        return Family.GUIDED
    if measured[Tally].ran(Family.COVER):
        return Family.COVER
    return Family.SCORES if measured[MissingGradient].no_gradient else Family.GRADIENT
