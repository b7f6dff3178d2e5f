"""Where no gradient could be relied on, turn the estimates of how far one would get into a range."""

import math
from dataclasses import dataclass
from statistics import median

from torch import Tensor

from jostle.engine.objectives import Smallest
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.not_converged import LateProgress
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, PerInput, input_set, per_input
from jostle.evaluation.reach.estimates import Reach
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.symptoms import symptoms_of

_CURVED_IN_DOUBT = 0.08  # Where the model is far from linear, this share of the inputs out of reach is not believed.


@dataclass
class EstimatedRange(Measurement):
    within_reach: PerInput = per_input()  # This is the accuracy of each survivor that gradients might have broken.
    unmeasured: set[int] = input_set()  # Nothing showed how far gradients would get at these survivors.
    estimated_distance: PerInput = per_input()  # With no radius, gradients might have found an example so near.


def _estimate(context: StageContext) -> None:
    estimated, outcomes, symptoms = context.measured[EstimatedRange], context.outcomes, symptoms_of(context)
    estimated.within_reach, estimated.estimated_distance, reach = {}, {}, symptoms.reach()
    if symptoms.rests_on_calls() and isinstance(context.plan.objective, Smallest):
        estimated.estimated_distance = {
            index: reach.get(index, 0.0) for index in sorted(outcomes.indices(context.survivors))
        }
    elif symptoms.rests_on_calls():
        rows = _within_reach(context)
        estimated.within_reach = outcomes.by_input(rows, outcomes.accuracy[rows, context.radius])
    estimated.unmeasured = (estimated.within_reach | estimated.estimated_distance).keys() - reach.keys()


def _within_reach(context: StageContext) -> Tensor:
    """Return the survivors that gradients might have broken.

    These are the ones that were not measured to be beyond one radius, and then the next nearest: one for each input
    that fell although it was measured to be out of reach, and a share of those where the model is far from linear.
    """
    measured, outcomes, rows = context.measured, context.outcomes, context.survivors
    if not len(rows):
        return rows
    region = context.judge.space(rows)
    rows = rows[(region.low < region.high).flatten(1).any(1)]
    reach, indices = symptoms_of(context).reach(), outcomes.index[rows].tolist()
    distances = [reach.get(index, 0) for index in indices]
    out_of_reach = {index for index, distance in zip(indices, distances) if distance > 1}
    count = len(rows) - len(out_of_reach)
    count += sum(reach.get(index, 0) > 1 for index in context.outcomes.indices(outcomes.broken))
    count += math.ceil(_CURVED_IN_DOUBT * len(out_of_reach & measured[Reach].far_from_linear))
    return rows[outcomes.margin.new_tensor(distances).argsort(stable=True)[:count]]


def finding(facts: Facts) -> Finding | None:
    if not facts.rests_on_calls or not facts.survivors or not facts.movable:
        return None
    measured, unmeasured = facts.measured, len(facts.measured[EstimatedRange].unmeasured)
    advice = "Quote the range. The torch model, its ONNX file or a faithful surrogate would settle it."
    caveat = ""
    if unmeasured:
        caveat = f" At {unmeasured} inputs the replies or the budget allowed no measurement, so those count as broken."
    if not facts.has_radius:
        fell = median(measured[LateProgress].late_gain.values() or [0.0])
        summary = (
            "No gradient could be relied on, so nearer examples may well exist. In the last half of the search, a "
            f"typical distance fell by {fell:.0%}. The second curve estimates how near gradients would come.{caveat}"
        )
        return Finding("calls_alone", "remark", summary, advice, {"late_gain": fell, "unmeasured": unmeasured})
    near = sorted(measured[EstimatedRange].within_reach)
    summary = (
        f"No gradient could be relied on. By what probes showed of the model's slopes, gradients might have broken "
        f"{len(near)} of the {facts.survivors} inputs that held out. That is an estimate.{caveat}"
    )
    numbers = {"within_reach": len(near), "unmeasured": unmeasured}
    return Finding("calls_alone", "remark", summary, advice, numbers, near)


DIAGNOSTIC = Diagnostic(finding, at_close=_estimate)
