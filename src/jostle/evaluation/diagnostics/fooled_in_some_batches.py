"""Report inputs that fooled the model in some batches, and have no example that holds in all."""

from dataclasses import dataclass

from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, input_set
from jostle.evaluation.stage import Diagnostic


@dataclass
class Wavering(Measurement):
    wavering: set[int] = input_set()


def _note(context: StageContext) -> None:
    context.measured[Wavering].wavering = context.outcomes.indices(context.judge.verifier.wavering(context.radius))


def finding(facts: Facts) -> Finding | None:
    if not (inputs := facts.measured[Wavering].wavering):
        return None
    summary = f"For {len(inputs)} inputs, an allowed point fooled the model in one batch and not in another."
    advice = "They do not count as robust. No example is stored for them, since it would not hold in every batch."
    return Finding("fooled_in_some_batches", "remark", summary, advice, {"inputs": len(inputs)}, sorted(inputs))


DIAGNOSTIC = Diagnostic(finding, at_close=_note)
