"""Notice scores so far apart that cross-entropy has no slope."""

from dataclasses import dataclass
from statistics import median

from torch import Tensor

from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.labels_only import Grading
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, Measurements, PerInput, first_said, per_input, widespread
from jostle.evaluation.stage import Diagnostic

_CERTAIN_PROBABILITY_GAP = 16.7  # At this gap between two logarithms, float32's softmax rounds to 1.
_CERTAIN_LOGIT_GAP = 100.0  # At this gap, the gradient of its cross-entropy is 0.
_SHARE_OF_INPUTS = 1 / 3


@dataclass
class Saturation(Measurement):
    output_kind: str = first_said()
    top_gap: PerInput = per_input()  # This lies between the two highest clean scores.

    holds_at_every_radius = True


def measure_gaps(context: StageContext, rows: Tensor) -> None:
    oracle, saturation = context.oracle, context.measured[Saturation]
    saturation.output_kind = saturation.output_kind or (
        "score" if oracle.options.form.raw else oracle.state.reading.kind or ""
    )
    top = context.outcomes.clean_scores[rows].topk(2, 1).values
    saturation.top_gap |= context.outcomes.by_input(rows, top[:, 0] - top[:, 1])


def saturated_inputs(measured: Measurements) -> PerInput:
    saturation = measured[Saturation]
    # A raw score has its own units, so a wide gap says nothing.
    if saturation.output_kind == "score" or measured[Grading].labels_only:
        return {}
    certain = _CERTAIN_PROBABILITY_GAP if saturation.output_kind == "probabilities" else _CERTAIN_LOGIT_GAP
    return widespread(saturation.top_gap, lambda gap: gap > certain, _SHARE_OF_INPUTS)


def finding(facts: Facts) -> Finding | None:
    if not (sure := saturated_inputs(facts.measured)):
        return None
    summary = (
        f"The top probability rounds to exactly 1 on {len(sure)} of {facts.count} inputs, which blinds most attacks."
    )
    advice = "Return logits, with no temperature or scaling, and any attack can see what this one found."
    numbers = {"saturated": len(sure), "median_margin": median(sure.values())}
    return Finding("saturated_scores", "masked", summary, advice, numbers, sorted(sure))


DIAGNOSTIC = Diagnostic(finding)
