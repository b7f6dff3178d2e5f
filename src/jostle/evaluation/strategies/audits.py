"""Short searches without gradients, on some survivors, which check that the attacks before them did the job."""

import torch
from torch import Tensor

from jostle.attacks import BY_LABELS
from jostle.attacks.scores import memory
from jostle.engine.outcomes import Outcomes
from jostle.engine.rounding import LUCKY_ROUNDING
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.audits import Audits
from jostle.evaluation.diagnostics.borrowed_gradients import BorrowedGradients
from jostle.evaluation.diagnostics.labels_only import Grading
from jostle.evaluation.diagnostics.misleading_gradient import GradientGains
from jostle.evaluation.diagnostics.zero_gradient import GradientSizes
from jostle.evaluation.measurements import Measurements
from jostle.evaluation.reach.estimates import Reach
from jostle.evaluation.tally import Family

_BY_SCORES = memory.method()
_LEAST_AUDITED = 4  # Each half of an audit has at least so many inputs.


def audited_rows(context: StageContext, least: int = _LEAST_AUDITED, record: Outcomes | None = None) -> Tensor:
    """Half are the survivors that came closest. Half are spread over the rest, since margins may mislead."""
    rows = context.survivors
    count = max(least, round(context.schedule.audited_share * len(rows) / 2))
    ranked = rows[(record or context.outcomes).margin[rows].argsort(descending=True, stable=True)]
    stride = max(1, len(rows) // count - 1)
    return torch.cat([ranked[:count], ranked[count::stride][:count]]).sort().values


def audit_scores(context: StageContext) -> None:
    """The gradient may fail on too few inputs to raise an alarm. Those get a longer audit."""
    measured, schedule, index = context.measured, context.schedule, context.outcomes.index
    if context.measured[Grading].labels_only:
        return
    audited = audited_rows(context)
    failing = audited.new_tensor(
        [] if measured[BorrowedGradients].borrowed_gradient_holds else _without_a_gradient(measured)
    )
    unguided = context.survivors[torch.isin(index[context.survivors], failing)]
    guided = audited[~torch.isin(audited, unguided)]
    close_calls = _close_calls(context)
    for rows, times in ((guided, 1), (unguided, schedule.longer_audit)):
        won = launch.attack(
            context, Family.SCORES, _BY_SCORES, rows, min(times * schedule.audit_queries, context.spare)
        )
        measured[Audits].scores_audited += len(rows)
        measured[Audits].scores_audit_wins |= context.outcomes.indices(won) - close_calls


def _close_calls(context: StageContext) -> set[int]:
    """Return the inputs that the model's rounding alone could tip, whose fall says nothing against the gradient."""
    margins, rounding = context.outcomes.margin, context.oracle.state.rounding
    return context.outcomes.indices((margins <= 0) & (margins > -LUCKY_ROUNDING * rounding))


def audit_labels(context: StageContext) -> None:
    """Scores can be shaped in ways that no probe knows. Then an attack that ignores them does better."""
    rows, schedule = audited_rows(context), context.schedule
    times = schedule.label_audit
    if context.measured[BorrowedGradients].borrowed_gradient_holds:
        times = schedule.label_audit_after_gradients
    elif context.measured[Reach].scores_are_linear:
        times = schedule.label_audit_where_linear
    allowance = min(times * schedule.audit_queries, context.spare)
    won = launch.attack(context, Family.LABELS, BY_LABELS, rows, allowance)
    context.measured[Audits].labels_audited += len(rows)
    context.measured[Audits].labels_audit_wins |= context.outcomes.indices(won)


def _without_a_gradient(measured: Measurements) -> list[int]:
    """Return the inputs at which the gradient is zero, or a step along it gains nothing."""
    sizes, gains = measured[GradientSizes].gradient_size, measured[GradientGains].finite_difference_ratio
    return [index for values in (sizes, gains) for index, value in values.items() if value <= 0]
