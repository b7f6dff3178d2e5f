"""The stages that only a run with no radius has."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from jostle.attacks import BY_LABELS, memory, tighten
from jostle.attacks.protocol import Cohort, Method, Search
from jostle.engine.outcomes import Status
from jostle.evaluation import black_box, closing, finders
from jostle.evaluation.context import ShardContext
from jostle.evaluation.reach.gauges import Gauge, label_gauge, score_gauge
from jostle.evaluation.shard import Need
from jostle.threats import Region
from jostle.threats.usual import usual_radius

_BY_SCORES = memory.method()
_SETBACK = 8  # queries that are kept for confirming a point in batches of three sizes, and again after a step back


def search_scores(context: ShardContext, rows: Tensor | None = None) -> None:
    few_values = not context.threat.probes_may_leave or context.x[0].numel() <= memory.FEW_VALUES
    if context.symptoms.labels_only() and not few_values:
        return
    rows = context.survivors if rows is None else rows
    if _gradients_did_most(context) and context.outcomes.distance[rows].isfinite().all():
        return _while_it_pays(context, rows)
    allowance = min(black_box.score_budget(context), spare(context, rows))
    with _noting_late_gains(context, rows, allowance):
        context.attack(finders.SCORES, _BY_SCORES, rows, allowance)


def follow_up_the_audit(context: ShardContext) -> None:
    rows = context.survivors
    won = rows.new_tensor(sorted(context.measurements.scores_audit_wins))
    _while_it_pays(context, rows[torch.isin(context.outcomes.index[rows], won)])


def audit_had_wins(context: ShardContext) -> str | None:
    few = context.measurements.scores_audit_wins and not context.why_needed(Need.SCORES)
    return "the audit did better on a few inputs" if few else None


def _gradients_did_most(context: ShardContext) -> bool:
    symptoms = context.symptoms
    return context.measurements.borrowed_gradient_holds or not (
        symptoms.gradient_is_suspect() or symptoms.scores_mislead()
    )


def _while_it_pays(context: ShardContext, rows: Tensor) -> None:
    """Each round is twice as long as the last, and is for the inputs that the last brought clearly nearer."""
    allowance, streams = 2 * context.schedule.audit_queries, context.streams
    while len(rows) and (left := spare(context, rows)) >= context.schedule.audit_queries:
        context.streams = f"{streams} {allowance}"
        rows = context.attack(finders.SCORES, _BY_SCORES, rows, min(allowance, left))
        allowance *= 2


def search_labels(context: ShardContext, rows: Tensor | None = None) -> None:
    rows = context.survivors if rows is None else rows
    allowance = spare(context, rows)
    with _noting_late_gains(context, rows, allowance):
        context.attack(finders.LABELS, BY_LABELS, rows, allowance)


def search_the_unbroken(context: ShardContext) -> None:
    """An infinite distance is a strong claim, so it is made only once every kind of attack has had its turn."""
    if not context.why_needed(Need.SCORES):
        search_scores(context, _unbroken(context))
    if context.threat.probes_may_leave:
        context.streams += ", labels"
        search_labels(context, _unbroken(context))


def spare(context: ShardContext, rows: Tensor | None = None) -> int:
    """The queries that a typical one of the rows has left, but for those that measure it and draw its example in."""
    spent = context.outcomes.queries[context.survivors if rows is None else rows]
    left = context.ceiling - int(spent.median()) if len(spent) else 0
    left = max(0, left - sum(gauge.reserve for gauge in _gauges(context)))
    return left - min(tighten.STEPS + _SETBACK, left // 4)


def has_unbroken(context: ShardContext) -> str | None:
    searched = finders.LABELS in context.measurements.wins and context.why_needed(Need.LABELS)
    return f"{count} inputs have no example" if (count := len(_unbroken(context))) and not searched else None


def measure_by_scores(context: ShardContext) -> None:
    if gauge := score_gauge(context):
        _measure_at_the_examples(context, gauge)


def measure_by_labels(context: ShardContext) -> None:
    """Labels serve for the inputs at which the scores showed nothing."""
    if gauge := label_gauge(context):
        _measure_at_the_examples(context, gauge)


def _unmeasured(context: ShardContext) -> Tensor:
    rows = context.survivors
    return rows[~torch.isin(context.outcomes.index[rows], rows.new_tensor(list(context.symptoms.reach())))]


def _gauges(context: ShardContext) -> list[Gauge]:
    """Return the measurements that are still to be paid for."""
    if not context.symptoms.rests_on_calls() or not len(_unmeasured(context)):
        return []
    gauges = score_gauge(context), label_gauge(context) if context.symptoms.scores_mislead() else None
    return [gauge for gauge in gauges if gauge]


def _measure_at_the_examples(context: ShardContext, gauge: Gauge) -> None:
    """Each input is measured in the ball that just holds its example, or in one of the usual size if it has none."""
    outcomes = context.outcomes
    radii = outcomes.distance.nan_to_num(posinf=usual_radius(context.threat, context.x))

    def around(some: Tensor) -> Region:
        return context.threat.around(context.x[some], outcomes.index[some], radii[some])

    def search(cohort: Cohort) -> Search:
        yield from gauge.measure(cohort, unit=radii[cohort.rows])

    guidance = replace(context.own_guidance(gauge.finder), around=around)
    context.run(guidance, Method(search), _unmeasured(context), gauge.cost + _SETBACK)


def draw_in(context: ShardContext) -> None:
    """Whoever found an example keeps the credit for it."""
    outcomes, rows = context.outcomes, context.survivors
    finder, wins = outcomes.finder.clone(), context.measurements.wins
    rows = rows[outcomes.distance[rows].isfinite()]
    if context.threat.probes_may_leave:
        context.run(context.own_guidance(finders.TIGHTENING), tighten.TIGHTEN, rows, tighten.STEPS + _SETBACK)
    outcomes.finder, outcomes.finders = finder, [name for name in outcomes.finders if name != finders.TIGHTENING]
    wins.pop(finders.TIGHTENING, None)


def close(context: ShardContext) -> None:
    outcomes, measured = context.outcomes, context.measurements
    draw_in(context)
    closing.close(context)
    spoilt = ((outcomes.errors > 0) & (outcomes.status != Status.WRONG)).nonzero()[:, 0]
    measured.unusable_replies = context.by_input(spoilt, outcomes.errors[spoilt])
    searched = context.indices(context.survivors) if context.symptoms.rests_on_calls() else set()
    reach = context.symptoms.reach()
    measured.estimated_distance = {index: reach.get(index, 0.0) for index in sorted(searched)}
    measured.unmeasured = searched - reach.keys()
    measured.proved = int((outcomes.safe_distance > 0).sum())
    measured.proved_and_broken |= context.indices(outcomes.distance < outcomes.safe_distance * (1 - 1e-6))


def _unbroken(context: ShardContext) -> Tensor:
    rows = context.survivors
    return rows[context.outcomes.status[rows] == Status.OPEN]


@contextmanager
def _noting_late_gains(context: ShardContext, rows: Tensor, allowance: int) -> Iterator[None]:
    """How far each distance fell in the last half of a search, as a share of what it was."""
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
    gains = context.by_input(rows, (1 - outcomes.distance / halfway).nan_to_num(math.nan)[rows])
    for index, gain in gains.items():
        context.measurements.late_gain[index] = max(gain, context.measurements.late_gain.get(index, 0))
