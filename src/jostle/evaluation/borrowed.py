"""Searches by a gradient that is not the model's own: one from inside it, or a surrogate's."""

from dataclasses import replace

import torch

from jostle.attacks.descent import QUICK
from jostle.attacks.protocol import Candidate, Cohort, Method, Search
from jostle.evaluation import finders, restarts, trust
from jostle.evaluation.context import Guidance, ShardContext
from jostle.evaluation.step_search import through_the_steps
from jostle.goals.aim import leads
from jostle.models.gradients.bpda import ALL_MEMBERS, OUTPUT
from jostle.models.gradients.source import GradientSource


def through_the_cuts(context: ShardContext) -> None:
    """Follow the gradient of the model's output, with a slope wherever it was cut."""
    guidance = context.bpda_guidance(OUTPUT)
    trusted = trust.predicts_the_scores(context, guidance)
    context.measurements.borrowed_gradient_holds |= trusted
    through_the_steps(context, OUTPUT, trusted)
    _search(context, guidance, trusted)


def through_the_members(context: ShardContext) -> None:
    """Follow the class scores inside the model: their sum, and then each alone."""
    guidance, streams, schedule = context.bpda_guidance(ALL_MEMBERS), context.streams, context.schedule
    # Once the scores have shown a part that gradients miss, only predicting those scores can answer the doubt.
    is_in_doubt = context.symptoms.partial_gradient() and not context.symptoms.scores_mislead()
    trusted = (trust.predicts_the_scores if is_in_doubt else trust.predicts_the_decisions)(context, guidance)
    context.measurements.borrowed_gradient_holds |= trusted
    if context.symptoms.scores_mislead() or not context.measurements.bpda_agreement:
        through_the_steps(context, ALL_MEMBERS, trusted)
    if context.by_descent:
        restarts.descend(context, guidance)
    elif guided := _by_its_own_scores(context, finders.BPDA, guidance.source):
        guidance = guided
        restarts.restart_rounds(context, guidance, [schedule.first_round, *schedule.restarts])
        if context.symptoms.scores_mislead():  # Otherwise, the model's own margins have had such rounds.
            restarts.wide_rounds(context, guidance)
    for number, view in enumerate(context.bpda.parts()):
        context.streams = f"{streams}, part {number}"
        part = replace(guidance, source=context.bpda_guidance(view).source, records=False)
        if context.by_descent:
            restarts.descend(context, part, QUICK)
        else:
            restarts.restart_round(context, part, schedule.member_round)


def by_surrogates(context: ShardContext) -> None:
    guidance, misled = Guidance(finders.SURROGATE, context.surrogates), context.symptoms.scores_mislead()
    trusted = (trust.predicts_the_decisions if misled else trust.predicts_the_scores)(context, guidance)
    context.measurements.borrowed_gradient_holds |= trusted
    if not misled or context.by_descent:
        _search(context, guidance, trusted)
    elif guided := _by_its_own_scores(context, finders.SURROGATE, context.surrogates):
        restarts.restart_rounds(context, guided, [context.schedule.first_round, *context.schedule.restarts])
        context.streams += ", again"
        if trusted:
            restarts.wide_rounds(context, guided)
        else:
            _search(context, guidance, trusted=False)


def _search(context: ShardContext, guidance: Guidance, trusted: bool) -> None:
    """A gradient that is not trusted may gain little at first, so no pair of an input and a class is dropped early."""
    schedule = context.schedule
    if context.by_descent:
        return restarts.descend(context, guidance)
    restarts.restart_rounds(
        context, guidance, [schedule.first_round if trusted else schedule.first_borrowed_round, *schedule.restarts]
    )
    restarts.wide_rounds(context, guidance, whole_turn=not trusted)


def _by_its_own_scores(context: ShardContext, finder: str, source: GradientSource) -> Guidance | None:
    """Guidance that keeps its own record of which inputs have come close, for where the model's scores show nothing."""
    record, found = context.outcomes.mapped(torch.clone), []

    def at_the_input(cohort: Cohort) -> Search:
        reply = yield Candidate(cohort.region.clean, cohort.margin)
        found.append((cohort.rows[reply.valid], reply.guide[reply.valid]))

    context.probe(Guidance(finder, source), Method(at_the_input), context.survivors, context.spare)
    if not found:
        return None
    rows, scores = (torch.cat(part) for part in zip(*found))
    record.clean_scores = scores.new_zeros(len(record), scores.shape[1]).index_copy_(0, rows, scores)
    record.margin = context.plan.goal.aim.margin(record.clean_scores, record.labels)
    record.lead, record.best = leads(record.clean_scores, record.labels), context.x.clone()
    return Guidance(finder, source, record)
