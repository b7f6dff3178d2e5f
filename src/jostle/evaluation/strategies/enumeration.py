"""When trying every allowed point is a proof: the model must repeat itself, and every reply must be usable."""

from torch import Tensor

from jostle.engine.objectives import Smallest
from jostle.engine.outcomes import Status
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.batch_dependence import BatchEffect
from jostle.evaluation.diagnostics.proofs import Enumerated
from jostle.models.card import card_of


def is_repeatable(context: StageContext) -> bool:
    return not context.oracle.state.random and not context.measured[BatchEffect].batch_effect


def record_proofs(context: StageContext, rows: Tensor, distances: Tensor) -> None:
    """Record that every point within these distances was tried, and that none fooled the model."""
    outcomes = context.outcomes
    if not is_repeatable(context) or card_of(context.oracle.model).doubt:
        return
    stands = outcomes.errors[rows] == 0
    if isinstance(context.plan.objective, Smallest):
        outcomes.set_safe_distances(rows[stands], distances[stands])
    else:
        whole = context.threat.proved_distance(outcomes.index[rows])
        stands &= (distances >= whole) & (outcomes.status[rows] == Status.OPEN)
        outcomes.mark_proved(rows[stands], context.radius, whole[stands])
    context.measured[Enumerated].enumerated |= outcomes.indices(rows[stands])
