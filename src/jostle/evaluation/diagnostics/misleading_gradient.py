"""Notice a gradient that points the wrong way, or that other attacks clearly outdo."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Cohort, Reply, Search
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.batch_dependence import is_unsteady
from jostle.evaluation.diagnostics.slopes import differences
from jostle.evaluation.diagnostics.zero_gradient import FAILING_SHARE, gradient_is_useless
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, Measurements, PerInput, per_input, widespread
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.tally import WITHOUT_OWN_GRADIENT, Family, Tally

_STEP_SIZES = (1 / 4, 1 / 32)  # These are in radii.
_CLEAR_GAIN = 8  # A step must gain so many times the model's rounding, to be read.
_LONGEST_STEP = 4.0  # It may be lengthened to so many radii, to gain that much.
_HONEST_RATIOS = 0.03, 10.0  # Deep plain networks reach both ends.
# Other attacks must win these shares of all inputs, for the gradient to count as misleading or as weak.
_MISLEADING_WINS = 0.05
_WEAK_WINS = {WithinRadius: 0.01, Smallest: 0.05}


@dataclass
class GradientGains(Measurement):
    finite_difference_ratio: PerInput = per_input()  # This is what a step gained, over what the gradient promised.

    def doubtful(self) -> PerInput:
        """These are enough to spend queries on, but not to accuse the model, since deep networks show them too."""
        low, high = _HONEST_RATIOS
        return widespread(self.finite_difference_ratio, lambda ratio: not low < ratio < high, FAILING_SHARE)


def wrong_gradients(measured: Measurements) -> PerInput:
    """A step along an honest gradient gains something, however curved the model is. Along noise, only half do."""
    failed = widespread(
        measured[GradientGains].finite_difference_ratio, lambda ratio: ratio <= 0, FAILING_SHARE, least=2
    )
    return failed if failed.keys() - measured[Tally].won_by(Family.PGD, Family.GRADIENT) else {}


def step_along(context: StageContext, cohort: Cohort, start: Reply, gradient: Tensor) -> Search:
    """A long step may overshoot on an honest model, so a failure gets a short one too."""
    rounding = context.oracle.state.rounding
    ratio, again = torch.full_like(start.margin, torch.nan), start.valid
    for size in _STEP_SIZES:
        steepest = cohort.region.steepest(gradient)
        sizes = _clear_of_rounding(steepest, gradient, size, rounding)
        steps = steepest * spread_over(sizes, steepest)
        seen = yield from differences(cohort, start, gradient, steps[:, None], again)
        gained, promised = seen.gained[:, 0], seen.promised[:, 0]
        change = torch.maximum(gained.abs(), promised.abs())
        # A step that had to be lengthened may run off a plateau, which says nothing about the gradient there.
        is_bent = (sizes > size) & (seen.bend[:, 0].abs() > change / 2)
        readable = seen.valid & (promised != 0) & (change >= rounding) & ~is_bent
        ratio = torch.where(readable, gained / promised, ratio)
        context.measured[GradientGains].finite_difference_ratio |= context.outcomes.by_input(cohort.rows, ratio)
        again = ratio < 0


def _clear_of_rounding(steepest: Tensor, gradient: Tensor, size: float, rounding: float) -> Tensor:
    """Return `size` radii for each input, or more where the model's rounding would hide what such a step gains."""
    promised = 2 * (steepest * gradient).flatten(1).sum(1)  # This is from one radius behind to one ahead.
    return (_CLEAR_GAIN * rounding / promised.clamp(min=1e-30)).clamp(size, max(size, _LONGEST_STEP))


def finding(facts: Facts) -> Finding | None:
    measured, tally = facts.measured, facts.measured[Tally]
    if gradient_is_useless(measured):
        return None
    beaten, left = tally.won_by(*WITHOUT_OWN_GRADIENT), tally.outlasted_gradient
    numbers = {"outlasted_gradient_attacks": left, "broken_by_other_attacks": len(beaten)}
    after = "that outlasted" if facts.has_radius else "after"
    summary = f"Of the {left} inputs {after} the gradient attacks, other attacks {facts.broke} {len(beaten)}."
    if (wrong := wrong_gradients(measured)) and not is_unsteady(measured):
        tried = len(measured[GradientGains].finite_difference_ratio)
        summary = f"A step along the gradient gained nothing at {len(wrong)} of the {tried} inputs tried. {summary}"
        numbers |= {"steps_without_gain": len(wrong), "steps_tried": tried}
        return Finding(
            "misleading_gradient", "masked", summary, facts.what_to_quote, numbers, sorted(wrong.keys() | beaten)
        )
    if len(beaten) >= max(tally.telling_wins(facts.objective), _MISLEADING_WINS * facts.count):
        return Finding("misleading_gradient", "masked", summary, facts.what_to_quote, numbers, sorted(beaten))
    if len(beaten) >= max(2, _WEAK_WINS[type(facts.objective)] * facts.count):
        advice = "That is usual for some adversarially trained networks. The figure includes them."
        return Finding("weak_gradient", "remark", summary, advice, numbers, sorted(beaten))
    return None


DIAGNOSTIC = Diagnostic(finding)
