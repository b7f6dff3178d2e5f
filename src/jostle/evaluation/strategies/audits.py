"""Short searches without gradients, on some survivors, which check that the attacks before them did the job."""

import itertools
import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.attacks import BY_LABELS
from jostle.attacks.protocol import Cohort, Search
from jostle.attacks.scores import memory
from jostle.engine.objectives import WithinRadius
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
_LAP = 16  # After every so many queries, an audit is compared with the gradient.
_LEAST_AUDITED = 4  # Each half of an audit has at least so many inputs.


def audited_rows(context: StageContext, least: int = _LEAST_AUDITED, record: Outcomes | None = None) -> Tensor:
    count = max(least, round(context.schedule.audited_share * len(context.survivors) / 2))
    return closest_and_spread(context, count, record)


def closest_and_spread(context: StageContext, count: int, record: Outcomes | None = None) -> Tensor:
    """Return so many of the closest survivors, and as many spread over the rest, since margins may mislead."""
    rows = context.survivors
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
    racing = replace(_BY_SCORES, search=partial(_race_the_gradient, context))
    has_radius = isinstance(context.plan.objective, WithinRadius)
    for method, rows, times in (
        (racing if has_radius else _BY_SCORES, guided, 1),
        (_BY_SCORES, unguided, schedule.longer_audit),
    ):
        won = launch.attack(context, Family.SCORES, method, rows, min(times * schedule.audit_queries, context.spare))
        measured[Audits].scores_audited += len(rows)
        measured[Audits].scores_audit_wins |= context.outcomes.indices(won) - close_calls


def _race_the_gradient(context: StageContext, cohort: Cohort) -> Search:
    """Search by scores, and stop for an input once the search is too far behind the gradient to overtake it."""
    everyone = torch.arange(len(context.clean), device=cohort.rows.device)
    by_gradient = context.meter.gained(everyone)
    clean, gained = context.outcomes.margin - by_gradient, torch.zeros_like(by_gradient)
    search, reply = _BY_SCORES.search(cohort), None
    for step in itertools.count(1):
        try:
            reply = yield next(search) if reply is None else search.send(reply)
        except StopIteration:
            return
        rows, margins = cohort.rows, reply.margin.reshape(len(cohort), -1).amax(1)
        gained[rows] = torch.maximum(gained[rows], margins - clean[rows])
        if step % _LAP == 0 and not cohort.noisy:
            # A search's gain grows about as the root of its queries.
            cohort.give_up(math.sqrt(cohort.budget / step) * gained[rows] < by_gradient[rows])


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
