"""Report a model that breaks down near some inputs."""

from dataclasses import dataclass

from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, PerInput, per_input
from jostle.evaluation.stage import Diagnostic


@dataclass
class UnusableReplies(Measurement):
    unusable_replies: PerInput = per_input()  # This counts them, for each input whose result they put in doubt.


def _count(context: StageContext) -> None:
    outcomes = context.outcomes
    spoilt = context.plan.objective.spoilt(outcomes).nonzero()[:, 0]
    context.measured[UnusableReplies].unusable_replies = outcomes.by_input(spoilt, outcomes.errors[spoilt])


def finding(facts: Facts) -> Finding | None:
    if not (spoilt := facts.measured[UnusableReplies].unusable_replies):
        return None
    summary = (
        f"The model returned NaN or infinity for {len(spoilt)} inputs that were not broken. None counts as robust."
    )
    if not facts.has_radius:
        summary = f"The model returned NaN or infinity near {len(spoilt)} inputs, which may hide nearer examples."
    advice = "Look for a division by zero, a logarithm of zero, or an overflow in half precision."
    numbers = {"inputs": len(spoilt), "replies": sum(spoilt.values())}
    return Finding("non_finite_outputs", "inconclusive", summary, advice, numbers, sorted(spoilt))


DIAGNOSTIC = Diagnostic(finding, at_close=_count)
