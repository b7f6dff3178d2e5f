"""Report a model that cannot be differentiated. Any attack that asks for a gradient may find that out."""

from dataclasses import dataclass

from jostle.evaluation.diagnostics.proofs import Proofs
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, first_said
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.tally import WITHOUT_OWN_GRADIENT, Family, Tally
from jostle.models.gradients.source import ONLY_CALLED

_SURROGATE = "If you have the network without its defence, pass it as a surrogate to tighten the figure."


@dataclass
class MissingGradient(Measurement):
    no_gradient: str = first_said()  # This says why there is none.


def finding(facts: Facts) -> Finding | None:
    if not facts.measured[MissingGradient].no_gradient:
        return None
    broken = sorted(facts.measured[Tally].won_by(Family.SURROGATE, *WITHOUT_OWN_GRADIENT))
    numbers = {"broken_without_it": len(broken)}
    if facts.black_box:
        reason = facts.measured[MissingGradient].no_gradient
        because = "" if reason == ONLY_CALLED else f" ({reason})"
        summary = f"The model can only be called{because}, so attacks could not use its gradient."
        advice = "A differentiable copy, passed as a surrogate, may lower the figure."
        advice = "A surrogate lent its gradient." if facts.measured[Tally].ran(Family.SURROGATE) else advice
        is_settled = facts.measured[Proofs].proved or (facts.has_radius and not facts.unfinished)
        if is_settled and not facts.survivors:
            advice = "No more is needed, since no input is left to attack."
        return Finding("no_gradient", "remark", summary, advice, numbers, broken)
    summary = (
        f"The model has no gradient, so gradient attacks cannot run. Other attacks {facts.broke} {len(broken)} inputs."
    )
    return Finding("no_gradient", "masked", summary, _SURROGATE, numbers, broken)


DIAGNOSTIC = Diagnostic(finding)
