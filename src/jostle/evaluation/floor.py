"""Turn the estimates of how far gradients would get into the lower end of the range."""

import math

from torch import Tensor

from jostle.evaluation.context import ShardContext


def within_reach(context: ShardContext) -> Tensor:
    """Return the survivors that gradients might have broken.

    These are the ones that were not measured to be beyond one radius, and then the next nearest: one for each input
    that fell although it was measured to be out of reach, and a share of those where the model is far from linear.
    """
    measured, outcomes, rows = context.measurements, context.outcomes, context.survivors
    if not len(rows):
        return rows
    region = context.whole_region(rows)
    rows = rows[(region.low < region.high).flatten(1).any(1)]
    reach, indices = context.symptoms.reach(), outcomes.index[rows].tolist()
    distances = [reach.get(index, 0) for index in indices]
    out_of_reach = {index for index, distance in zip(indices, distances) if distance > 1}
    count = len(rows) - len(out_of_reach)
    count += sum(reach.get(index, 0) > 1 for index in context.indices(outcomes.broken))
    count += math.ceil(context.plan.thresholds.curved_in_doubt * len(out_of_reach & measured.far_from_linear))
    return rows[outcomes.margin.new_tensor(distances).argsort(stable=True)[:count]]
