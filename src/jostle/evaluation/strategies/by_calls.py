"""Search within a radius by scores and by labels, with the whole budget, once gradients have failed."""

import torch
from torch import Tensor

from jostle.attacks import BY_LABELS
from jostle.attacks.protocol import Cohort, Method, Search
from jostle.attacks.scores import memory
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.labels_only import Grading
from jostle.evaluation.diagnostics.not_converged import LateProgress
from jostle.evaluation.diagnostics.saturated_scores import saturated_inputs
from jostle.evaluation.diagnostics.shaped_scores import shaped_inputs
from jostle.evaluation.launch import Guidance
from jostle.evaluation.reach.estimates import Reach, labels_refute_scores
from jostle.evaluation.reach.gauges import ScoreGauge, label_gauge, score_gauge
from jostle.evaluation.reach.pauses import search_within_reach
from jostle.evaluation.shard import Need
from jostle.evaluation.symptoms import symptoms_of
from jostle.evaluation.tally import Family
from jostle.spaces import Box

_AFRESH = memory.method()
_ONWARD = memory.method(settings=memory.SearchSettings(onward=True))


def can_search_by_labels(context: StageContext) -> bool:
    """The attack on labels works from outside the space, which a box does not allow."""
    return not issubclass(context.threat.space, Box)


def has_few_values(context: StageContext) -> bool:
    """Return true if blind tries are worth making where the scores show nothing, or are all that can be done."""
    return not can_search_by_labels(context) or context.clean[0].numel() <= memory.FEW_VALUES


def can_measure_while_searching(context: StageContext) -> bool:
    return isinstance(score_gauge(context), ScoreGauge)


def search_scores_within_reach(context: StageContext) -> None:
    """Search by scores in one long task, which inputs leave once they are measured to be out of reach."""
    gauge, pauses = score_gauge(context), context.schedule.score_pauses
    assert gauge is not None
    allowance = min(score_budget(context) + 2 * gauge.cost, context.spare)
    before = context.outcomes.queries.clone()
    won = search_within_reach(context, gauge, _AFRESH, context.survivors, allowance, pauses)
    if Need.LABELS not in symptoms_of(context).needs():
        _note_late_wins(context, won, before, allowance - gauge.reserve)


def search_scores(context: StageContext, number: int) -> None:
    """Run one round. The last is for inputs that have come at least half way, or whose scores show nothing."""
    measured, symptoms, schedule, outcomes = context.measured, symptoms_of(context), context.schedule, context.outcomes
    few_values = has_few_values(context)
    if (measured[Grading].labels_only and not few_values) or (number and shaped_inputs(measured)):
        return
    if not number:
        gauge = score_gauge(context)
        kept_for_probes = gauge.reserve if gauge and symptoms.rests_on_calls() else 0
        context.notes.score_budget = max(0, min(score_budget(context), context.spare - kept_for_probes))
        context.notes.score_halfway = context.ceiling - context.spare + context.notes.score_budget // 2
    rows = context.survivors
    if number == len(schedule.score_rounds) - 1 and not few_values:
        gained = context.meter.gained(rows)
        rows = rows[(gained > -outcomes.margin[rows]) | (gained <= 0)]
    share = (
        schedule.score_rounds[number] if context.notes.score_budget >= schedule.worth_splitting else float(not number)
    )
    method = _ONWARD if number == 1 and not few_values else _AFRESH
    won = launch.attack(context, Family.SCORES, method, rows, int(share * context.notes.score_budget))
    if Need.LABELS not in symptoms.needs():
        measured[LateProgress].late_wins |= context.outcomes.indices(
            won[outcomes.queries[won] > context.notes.score_halfway]
        )


def measure_by_scores(context: StageContext) -> None:
    if gauge := score_gauge(context):

        def search(cohort: Cohort) -> Search:
            yield from gauge.measure(cohort)

        launch.probe(context, Guidance(gauge.family), Method(search), context.survivors, gauge.cost)


def search_labels(context: StageContext) -> None:
    rows, before = _left_open_by_scores(context), context.outcomes.queries.clone()
    allowance = context.ceiling - context.final_draws - int(before[rows].median()) if len(rows) else 0
    if gauge := label_gauge(context):
        won = search_within_reach(context, gauge, BY_LABELS, rows, allowance, context.schedule.label_pauses)
        allowance -= gauge.reserve
    else:
        won = launch.attack(context, Family.LABELS, BY_LABELS, rows, allowance)
    _note_late_wins(context, won, before, allowance)


def _left_open_by_scores(context: StageContext) -> Tensor:
    """Return the survivors that are worth a search by labels."""
    rows, symptoms, by_scores = context.survivors, symptoms_of(context), context.measured[Reach].reach_by_scores
    if symptoms.scores_hide_progress() or labels_refute_scores(context.measured):
        return rows
    reach = context.outcomes.margin.new_tensor(
        [by_scores.get(index, torch.nan) for index in context.outcomes.index[rows].tolist()]
    )
    if saturated_inputs(context.measured):  # Scores that did move have been followed.
        return rows[(context.meter.gained(rows) <= 0) | reach.isnan()]
    return rows[reach.nan_to_num(0) <= context.schedule.labels_after_scores]


def _note_late_wins(context: StageContext, won: Tensor, queries_before: Tensor, allowance: int) -> None:
    spent = (context.outcomes.queries - queries_before)[won]
    context.measured[LateProgress].late_wins |= context.outcomes.indices(won[spent > allowance / 2])


def score_budget(context: StageContext) -> int:
    schedule = context.schedule
    usual = schedule.score_budget * max(schedule.budget, context.ceiling / (context.radius + 1))
    share = schedule.score_share_before_labels if Need.LABELS in symptoms_of(context).needs() else schedule.score_share
    return int(min(usual, (share if can_search_by_labels(context) else 1) * context.spare))
