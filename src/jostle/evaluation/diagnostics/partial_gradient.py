"""Notice a model whose scores move in directions that its gradient calls flat."""

import math
from dataclasses import dataclass
from statistics import median

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort, Search
from jostle.engine.rounding import FINE_ROUNDING, tolerance
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.misleading_gradient import wrong_gradients
from jostle.evaluation.diagnostics.slopes import differences, near_the_input
from jostle.evaluation.diagnostics.zero_gradient import GradientSizes
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, PerInput, per_input, widespread
from jostle.evaluation.stage import Diagnostic

# Each trial has a step in radii, the share of the values that take it, and the most values that do.
_SIDEWAYS = (1 / 8, 1, math.inf), (1 / 64, 1 / 8, 200)
_DIRECTIONS = 6
_LEAST_SPARE = 100  # With fewer queries left, this probe is not made.
_JITTER_OF_BEND = 1.5  # Noise gives first differences about 0.6 of the second ones, and this leaves room for chance.
_MOST_JITTER = 20  # Deep networks add up so many roundings, but larger jumps are real.
_MOST_UNEXPLAINED = 0.12
_SHARE_OF_INPUTS = 0.55


@dataclass
class UnexplainedChange(Measurement):
    unexplained: PerInput = per_input()  # The gradient misses this share of the scores' change along noise.

    def widespread(self) -> PerInput:
        return widespread(self.unexplained, lambda share: share > _MOST_UNEXPLAINED, _SHARE_OF_INPUTS, least=3)


def rows_to_step_across(context: StageContext) -> Tensor:
    """Return the first few survivors that have a gradient."""
    rows, sizes = context.survivors, context.measured[GradientSizes].gradient_size
    has_gradient = [sizes.get(index, 0) > 0 for index in context.outcomes.index[rows].tolist()]
    count = context.schedule.sideways_inputs if context.spare > _LEAST_SPARE else 0
    return rows[rows.new_tensor(has_gradient, dtype=torch.bool)][:count]


def step_across(context: StageContext, cohort: Cohort) -> Search:
    """Along noise the gradient promises little. If the scores move all the same, it has left something out.

    Curvature does that too, but ever less as the steps get shorter and sparser. Rounding drowns such short steps.
    For a model that rounds coarsely, a change that runs straight through the point therefore counts at any length:
    neither curvature nor rounding makes one.
    """
    region, model = cohort.region, context.oracle.state
    known, values = context.measured[UnexplainedChange].unexplained, region.clean[0].numel()
    start = yield near_the_input(cohort)
    gradient = start.gradient * (region.radius > 0)
    asked = start.valid & gradient.flatten(1).any(1)
    latest, straight = torch.full_like(start.margin, torch.nan), torch.zeros_like(start.margin)
    noise = tolerance(model, start.scores)
    for size, share, most in _SIDEWAYS:
        moving = cohort.random.uniform(_DIRECTIONS, *cohort.shape) < min(max(share * values, 2), most) / values
        length = torch.maximum(size * region.share, region.resolution)[:, None]
        steps = cohort.random.signs(_DIRECTIONS, *cohort.shape) * moving * length
        seen = yield from differences(cohort, start, gradient, steps, asked)
        jitter = _JITTER_OF_BEND * seen.bend.norm(dim=1)
        if model.rounding:
            straight = torch.where(seen.valid, straight.maximum(seen.unexplained(noise + jitter)), straight)
        unexplained = seen.unexplained(noise + jitter.clamp(max=_MOST_JITTER * model.rounding))
        # TF32 may have gone unmeasured. It is an excuse only if it explains all that the longest steps missed.
        within_tf32 = seen.unexplained(noise + jitter.clamp(max=FINE_ROUNDING * model.score_size)) == 0
        unexplained = torch.where(within_tf32 & latest.isnan(), 0, unexplained)
        latest = torch.where(seen.valid, unexplained.maximum(straight), latest)
        known |= context.outcomes.by_input(cohort.rows, latest)
        asked = latest > _MOST_UNEXPLAINED / 2


def finding(facts: Facts) -> Finding | None:
    partial = facts.measured[UnexplainedChange].widespread()
    if not partial or facts.overruled or wrong_gradients(facts.measured):
        return None
    tried, share = len(facts.measured[UnexplainedChange].unexplained), median(partial.values())
    summary = (
        f"At {len(partial)} of the {tried} inputs tried, the scores move in directions that the gradient calls flat: "
        f"it misses {share:.0%} of their change. A part of the model is hidden from it, or is full of jumps."
    )
    numbers = {"inputs": len(partial), "tried": tried, "share_missed": share}
    return Finding("partial_gradient", "masked", summary, facts.what_to_quote, numbers, sorted(partial))


DIAGNOSTIC = Diagnostic(finding)
