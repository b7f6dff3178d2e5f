"""Search for nearer examples by scores and by labels, in a run with no radius."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from jostle.attacks import BY_LABELS
from jostle.attacks.labels import tighten
from jostle.attacks.protocol import Cohort, Method, Search
from jostle.attacks.scores import memory
from jostle.engine.engine import Task
from jostle.engine.objectives import within
from jostle.engine.outcomes import Status
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.audits import Audits
from jostle.evaluation.diagnostics.borrowed_gradients import BorrowedGradients
from jostle.evaluation.diagnostics.labels_only import Grading
from jostle.evaluation.diagnostics.not_converged import LateProgress
from jostle.evaluation.launch import Guidance
from jostle.evaluation.reach.gauges import Gauge, label_gauge, score_gauge
from jostle.evaluation.shard import Need
from jostle.evaluation.strategies import by_calls
from jostle.evaluation.symptoms import symptoms_of, why_needed
from jostle.evaluation.tally import Family, Tally
from jostle.spaces import Box

_BY_SCORES = memory.method()
_SETBACK = 8  # So many queries confirm a point in batches of three sizes, and again after a step back.


def search_scores(context: StageContext, rows: Tensor | None = None) -> None:
    if context.measured[Grading].labels_only and not by_calls.has_few_values(context):
        return
    rows = context.survivors if rows is None else rows
    if _gradients_did_most(context) and context.outcomes.distance[rows].isfinite().all():
        return _while_it_pays(context, rows)
    allowance = min(by_calls.score_budget(context), spare(context, rows))
    with _noting_late_gains(context, rows, allowance):
        launch.attack(context, Family.SCORES, _BY_SCORES, rows, allowance)


def follow_up_the_audit(context: StageContext) -> None:
    rows = context.survivors
    won = rows.new_tensor(sorted(context.measured[Audits].scores_audit_wins))
    _while_it_pays(context, rows[torch.isin(context.outcomes.index[rows], won)])


def audit_had_wins(context: StageContext) -> str | None:
    few = context.measured[Audits].scores_audit_wins and not why_needed(context, Need.SCORES)
    return "the audit did better on a few inputs" if few else None


def _gradients_did_most(context: StageContext) -> bool:
    symptoms = symptoms_of(context)
    return context.measured[BorrowedGradients].borrowed_gradient_holds or not (
        symptoms.gradient_is_suspect() or symptoms.scores_mislead()
    )


def _while_it_pays(context: StageContext, rows: Tensor) -> None:
    """Each round is twice as long as the last, and is for the inputs that the last brought clearly nearer."""
    allowance, streams = 2 * context.schedule.audit_queries, context.streams
    while len(rows) and (left := spare(context, rows)) >= context.schedule.audit_queries:
        context.streams = f"{streams} {allowance}"
        rows = launch.attack(context, Family.SCORES, _BY_SCORES, rows, min(allowance, left))
        allowance *= 2


def search_labels(context: StageContext, rows: Tensor | None = None) -> None:
    rows = context.survivors if rows is None else rows
    allowance = spare(context, rows)
    with _noting_late_gains(context, rows, allowance):
        launch.attack(context, Family.LABELS, BY_LABELS, rows, allowance)


def search_the_unbroken(context: StageContext) -> None:
    """An infinite distance is a strong claim, so it is made only once every kind of attack has had its turn."""
    if not why_needed(context, Need.SCORES):
        search_scores(context, _unbroken(context))
    if by_calls.can_search_by_labels(context):
        context.streams += ", labels"
        search_labels(context, _unbroken(context))


def spare(context: StageContext, rows: Tensor | None = None) -> int:
    """Return the queries that a typical row has left, less those that measure it and draw its example in."""
    spent = context.outcomes.queries[context.survivors if rows is None else rows]
    left = context.ceiling - int(spent.median()) if len(spent) else 0
    left = max(0, left - sum(gauge.reserve for gauge in _gauges(context)))
    return left - min(tighten.STEPS + _SETBACK, left // 4)


def has_unbroken(context: StageContext) -> str | None:
    searched = context.measured[Tally].ran(Family.LABELS) and why_needed(context, Need.LABELS)
    return f"{count} inputs have no example" if (count := len(_unbroken(context))) and not searched else None


def measure_by_scores(context: StageContext) -> None:
    if gauge := score_gauge(context):
        _measure_at_the_examples(context, gauge)


def measure_by_labels(context: StageContext) -> None:
    """Labels serve for the inputs at which the scores showed nothing."""
    if gauge := label_gauge(context):
        _measure_at_the_examples(context, gauge)


def _unmeasured(context: StageContext) -> Tensor:
    rows = context.survivors
    return rows[~torch.isin(context.outcomes.index[rows], rows.new_tensor(list(symptoms_of(context).reach())))]


def _gauges(context: StageContext) -> list[Gauge]:
    """Return the measurements that are still to be paid for."""
    if not symptoms_of(context).rests_on_calls() or not len(_unmeasured(context)):
        return []
    gauges = score_gauge(context), label_gauge(context) if symptoms_of(context).scores_mislead() else None
    return [gauge for gauge in gauges if gauge]


def _measure_at_the_examples(context: StageContext, gauge: Gauge) -> None:
    """Each input is measured in the ball that just holds its example, or in one of the usual size if it has none."""
    outcomes = context.outcomes
    radii = outcomes.distance.nan_to_num(posinf=context.threat.usual_radius(context.clean))

    def search(cohort: Cohort) -> Search:
        yield from gauge.measure(cohort, unit=radii[cohort.rows])

    guidance = Guidance(gauge.family, around=within(context.judge, radii))
    launch.probe(context, guidance, Method(search), _unmeasured(context), gauge.cost + _SETBACK)


def draw_in(context: StageContext) -> None:
    """Pull each example as near as it will go. The attack that found it keeps the credit."""
    if issubclass(context.threat.space, Box):
        return
    rows = context.survivors[context.outcomes.distance[context.survivors].isfinite()]
    task = Task(tighten.TIGHTEN, rows, "", context.streams, context.subject.own_gradient, tighten.STEPS + _SETBACK)
    with context.outcomes.credit_unchanged():
        launch.pursue(context, task)


def _unbroken(context: StageContext) -> Tensor:
    rows = context.survivors
    return rows[context.outcomes.status[rows] == Status.OPEN]


@contextmanager
def _noting_late_gains(context: StageContext, rows: Tensor, allowance: int) -> Iterator[None]:
    """Record the share by which each distance fell in the last half of a search."""
    outcomes, meter = context.outcomes, context.meter
    middle, halfway, spend = outcomes.queries + allowance // 2, outcomes.distance.clone(), meter.on_queries

    def watching(count: int) -> None:
        halfway.copy_(torch.where(outcomes.queries <= middle, outcomes.distance, halfway))
        spend(count)

    meter.on_queries = watching
    try:
        yield
    finally:
        meter.on_queries = spend
    gains = context.outcomes.by_input(rows, (1 - outcomes.distance / halfway).nan_to_num(math.nan)[rows])
    for index, gain in gains.items():
        context.measured[LateProgress].late_gain[index] = max(
            gain, context.measured[LateProgress].late_gain.get(index, 0)
        )
