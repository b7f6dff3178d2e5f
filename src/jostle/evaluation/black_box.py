"""Attacks that need no gradient: a short audit while gradients work, and the whole budget once they do not."""

import torch
from torch import Tensor

from jostle.attacks import BY_LABELS, memory
from jostle.attacks.protocol import Cohort, Method, Search
from jostle.engine.rounding import LUCKY_ROUNDING
from jostle.evaluation import finders
from jostle.evaluation.context import ShardContext
from jostle.evaluation.reach.gauges import ScoreGauge, label_gauge, score_gauge
from jostle.evaluation.reach.pauses import search_within_reach
from jostle.evaluation.shard import Need

_AFRESH = memory.method()
_ONWARD = memory.method(settings=memory.Settings(onward=True))


def audit_scores(context: ShardContext) -> None:
    """The gradient may fail on too few inputs to raise an alarm. Those get a longer audit."""
    measured, schedule, index = context.measurements, context.schedule, context.outcomes.index
    if context.symptoms.labels_only():
        return
    audited = context.audited()
    failing = audited.new_tensor([] if measured.borrowed_gradient_holds else context.symptoms.gradient_fails_on())
    unguided = context.survivors[torch.isin(index[context.survivors], failing)]
    guided = audited[~torch.isin(audited, unguided)]
    close_calls = _close_calls(context)
    for rows, times in ((guided, 1), (unguided, schedule.longer_audit)):
        won = context.attack(finders.SCORES, _AFRESH, rows, min(times * schedule.audit_queries, context.spare))
        measured.scores_audited += len(rows)
        measured.scores_audit_wins |= context.indices(won) - close_calls


def _close_calls(context: ShardContext) -> set[int]:
    """Return the inputs that the model's rounding alone could tip, whose fall says nothing against the gradient."""
    margins, rounding = context.outcomes.margin, context.oracle.state.rounding
    return context.indices((margins <= 0) & (margins > -LUCKY_ROUNDING * rounding))


def audit_labels(context: ShardContext) -> None:
    """Scores can be shaped in ways that no probe knows. Then an attack that ignores them does better."""
    rows, schedule = context.audited(), context.schedule
    times = schedule.label_audit
    if context.measurements.borrowed_gradient_holds:
        times = schedule.label_audit_after_gradients
    elif context.symptoms.scores_are_linear():
        times = schedule.label_audit_where_linear
    allowance = min(times * schedule.audit_queries, context.spare)
    won = context.attack(finders.LABELS, BY_LABELS, rows, allowance)
    context.measurements.labels_audited += len(rows)
    context.measurements.labels_audit_wins |= context.indices(won)


def can_measure_while_searching(context: ShardContext) -> bool:
    return isinstance(score_gauge(context), ScoreGauge)


def search_scores_within_reach(context: ShardContext) -> None:
    """Search by scores in one long task, which inputs leave once they are measured to be out of reach."""
    gauge, pauses = score_gauge(context), context.schedule.score_pauses
    assert gauge is not None
    allowance = min(score_budget(context) + 2 * gauge.cost, context.spare)
    before = context.outcomes.queries.clone()
    won = search_within_reach(context, gauge, _AFRESH, context.survivors, allowance, pauses)
    if Need.LABELS not in context.symptoms.needs():
        _note_late_wins(context, won, before, allowance - gauge.reserve)


def search_scores(context: ShardContext, number: int) -> None:
    """Run one round. The last is for inputs that have come at least half way, or whose scores show nothing."""
    measured, symptoms, schedule, outcomes = context.measurements, context.symptoms, context.schedule, context.outcomes
    few_values = not context.threat.probes_may_leave or context.x[0].numel() <= memory.FEW_VALUES
    if (symptoms.labels_only() and not few_values) or (number and symptoms.shaped()):
        return
    if not number:
        gauge = score_gauge(context)
        kept_for_probes = gauge.reserve if gauge and symptoms.rests_on_calls() else 0
        measured.score_budget = max(0, min(score_budget(context), context.spare - kept_for_probes))
        measured.score_halfway = context.ceiling - context.spare + measured.score_budget // 2
    rows = context.survivors
    if number == len(schedule.score_rounds) - 1 and not few_values:
        gained = context.gained(rows)
        rows = rows[(gained > -outcomes.margin[rows]) | (gained <= 0)]
    share = schedule.score_rounds[number] if measured.score_budget >= schedule.worth_splitting else float(not number)
    method = _ONWARD if number == 1 and not few_values else _AFRESH
    won = context.attack(finders.SCORES, method, rows, int(share * measured.score_budget))
    if Need.LABELS not in symptoms.needs():
        measured.late_wins |= context.indices(won[outcomes.queries[won] > measured.score_halfway])


def measure_by_scores(context: ShardContext) -> None:
    if gauge := score_gauge(context):

        def search(cohort: Cohort) -> Search:
            yield from gauge.measure(cohort)

        context.run(context.own_guidance(gauge.finder), Method(search), context.survivors, gauge.cost)


def search_labels(context: ShardContext) -> None:
    rows, before = _left_open_by_scores(context), context.outcomes.queries.clone()
    allowance = context.ceiling - context.final_draws - int(before[rows].median()) if len(rows) else 0
    if gauge := label_gauge(context):
        won = search_within_reach(context, gauge, BY_LABELS, rows, allowance, context.schedule.label_pauses)
        allowance -= gauge.reserve
    else:
        won = context.attack(finders.LABELS, BY_LABELS, rows, allowance)
    _note_late_wins(context, won, before, allowance)


def _left_open_by_scores(context: ShardContext) -> Tensor:
    """Return the survivors that are worth a search by labels."""
    rows, symptoms, by_scores = context.survivors, context.symptoms, context.measurements.reach_by_scores
    if symptoms.scores_hide_progress() or symptoms.labels_refute_scores():
        return rows
    reach = context.outcomes.margin.new_tensor(
        [by_scores.get(index, torch.nan) for index in context.outcomes.index[rows].tolist()]
    )
    if symptoms.saturated():  # Scores that did move have been followed.
        return rows[(context.gained(rows) <= 0) | reach.isnan()]
    return rows[reach.nan_to_num(0) <= context.schedule.labels_after_scores]


def _note_late_wins(context: ShardContext, won: Tensor, queries_before: Tensor, allowance: int) -> None:
    spent = (context.outcomes.queries - queries_before)[won]
    context.measurements.late_wins |= context.indices(won[spent > allowance / 2])


def score_budget(context: ShardContext) -> int:
    schedule = context.schedule
    usual = schedule.score_budget * max(schedule.budget, context.ceiling / (context.radius + 1))
    share = schedule.score_share_before_labels if Need.LABELS in context.symptoms.needs() else schedule.score_share
    return int(min(usual, (share if context.threat.probes_may_leave else 1) * context.spare))
