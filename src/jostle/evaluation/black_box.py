"""Attacks that need no gradient: a short audit while gradients work, and the whole budget once they do not."""

import torch

from jostle.attacks import BY_LABELS, memory
from jostle.engine.rounding import LUCKY_ROUNDING
from jostle.evaluation import finders
from jostle.evaluation.context import ShardContext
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
    times = (
        schedule.label_audit_after_gradients if context.measurements.borrowed_gradient_holds else schedule.label_audit
    )
    allowance = min(times * schedule.audit_queries, context.spare)
    won = context.attack(finders.LABELS, BY_LABELS, rows, allowance)
    context.measurements.labels_audited += len(rows)
    context.measurements.labels_audit_wins |= context.indices(won)


def search_scores(context: ShardContext, number: int) -> None:
    """The last round is for inputs that have come at least half way, or whose scores show nothing."""
    measured, symptoms, schedule, outcomes = context.measurements, context.symptoms, context.schedule, context.outcomes
    few_values = not context.threat.probes_may_leave or context.x[0].numel() <= memory.FEW_VALUES
    if (symptoms.labels_only() and not few_values) or (number and symptoms.shaped()):
        return
    if not number:
        measured.score_budget = score_budget(context)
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


def search_labels(context: ShardContext) -> None:
    rows, allowance, before = context.survivors, context.spare, context.outcomes.queries.clone()
    if context.symptoms.saturated() and not context.symptoms.shaped():  # scores that did move have been followed
        rows = rows[context.gained(rows) <= 0]
    won = context.attack(finders.LABELS, BY_LABELS, rows, allowance)
    spent = (context.outcomes.queries - before)[won]
    context.measurements.late_wins |= context.indices(won[spent > allowance / 2])


def score_budget(context: ShardContext) -> int:
    schedule = context.schedule
    usual = schedule.score_budget * max(schedule.budget, context.ceiling / (context.radius + 1))
    share = schedule.score_share_before_labels if Need.LABELS in context.symptoms.needs() else schedule.score_share
    return int(min(usual, (share if context.threat.probes_may_leave else 1) * context.spare))
