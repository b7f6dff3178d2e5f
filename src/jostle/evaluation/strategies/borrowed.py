"""Searches by a gradient that is not the model's own: one from inside it, or a surrogate's."""

from dataclasses import replace

import torch

from jostle.attacks.gradient.descent import QUICK
from jostle.attacks.protocol import Candidate, Cohort, Method, Search
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics import trust
from jostle.evaluation.diagnostics.borrowed_gradients import BorrowedGradients
from jostle.evaluation.diagnostics.partial_gradient import UnexplainedChange
from jostle.evaluation.launch import Guidance
from jostle.evaluation.strategies import restarts
from jostle.evaluation.strategies.steps import through_the_steps
from jostle.evaluation.symptoms import symptoms_of
from jostle.evaluation.tally import Family
from jostle.models.gradients.bpda import ALL_MEMBERS, OUTPUT
from jostle.models.gradients.source import GradientSource


def through_the_cuts(context: StageContext) -> None:
    """Follow the gradient of the model's output, with a slope wherever it was cut."""
    guidance = launch.bpda_guidance(context, OUTPUT)
    trusted = trust.predicts_the_scores(context, guidance)
    context.measured[BorrowedGradients].borrowed_gradient_holds |= trusted
    through_the_steps(context, OUTPUT, trusted)
    _search(context, guidance, trusted)


def through_the_members(context: StageContext) -> None:
    """Follow the class scores inside the model: their sum, and then each alone."""
    guidance, streams, schedule = launch.bpda_guidance(context, ALL_MEMBERS), context.streams, context.schedule
    # Once the scores have shown a part that gradients miss, only predicting those scores can answer the doubt.
    is_in_doubt = context.measured[UnexplainedChange].widespread() and not symptoms_of(context).scores_mislead()
    trusted = (trust.predicts_the_scores if is_in_doubt else trust.predicts_the_decisions)(context, guidance)
    context.measured[BorrowedGradients].borrowed_gradient_holds |= trusted
    if symptoms_of(context).scores_mislead() or not context.measured[BorrowedGradients].bpda_agreement:
        through_the_steps(context, ALL_MEMBERS, trusted)
    if launch.is_by_descent(context):
        restarts.descend(context, guidance)
    elif guided := _by_its_own_scores(context, Family.BPDA, guidance.source):
        guidance = guided
        restarts.restart_rounds(context, guidance, [schedule.first_round, *schedule.restarts])
        if symptoms_of(context).scores_mislead():  # Otherwise, the model's own margins have had such rounds.
            restarts.wide_rounds(context, guidance)
    for number, view in enumerate(context.bpda.parts()):
        context.streams = f"{streams}, part {number}"
        part = replace(guidance, source=launch.bpda_guidance(context, view).source, adds_to_record=False)
        if launch.is_by_descent(context):
            restarts.descend(context, part, QUICK)
        else:
            restarts.restart_round(context, part, schedule.member_round)


def by_surrogates(context: StageContext) -> None:
    guidance, misled = Guidance(Family.SURROGATE, context.subject.surrogates), symptoms_of(context).scores_mislead()
    trusted = (trust.predicts_the_decisions if misled else trust.predicts_the_scores)(context, guidance)
    context.measured[BorrowedGradients].borrowed_gradient_holds |= trusted
    if not misled or launch.is_by_descent(context):
        _search(context, guidance, trusted)
    elif guided := _by_its_own_scores(context, Family.SURROGATE, context.subject.surrogates):
        restarts.restart_rounds(context, guided, [context.schedule.first_round, *context.schedule.restarts])
        context.streams += ", again"
        if trusted:
            restarts.wide_rounds(context, guided)
        else:
            _search(context, guidance, trusted=False)


def _search(context: StageContext, guidance: Guidance, trusted: bool) -> None:
    """A gradient that is not trusted may gain little at first, so no pair of an input and a class is dropped early."""
    schedule = context.schedule
    if launch.is_by_descent(context):
        return restarts.descend(context, guidance)
    restarts.restart_rounds(
        context, guidance, [schedule.first_round if trusted else schedule.first_borrowed_round, *schedule.restarts]
    )
    restarts.wide_rounds(context, guidance, whole_turn=not trusted)


def _by_its_own_scores(context: StageContext, family: Family, source: GradientSource | None) -> Guidance | None:
    """Return guidance with its own record of which inputs have come close, since the model's scores do not show it."""
    found = []

    def at_the_input(cohort: Cohort) -> Search:
        reply = yield Candidate(cohort.region.clean, cohort.margin)
        found.append((cohort.rows[reply.valid], reply.guide[reply.valid]))

    launch.probe(context, Guidance(family, source), Method(at_the_input), context.survivors, context.spare)
    if not found:
        return None
    rows, scores = (torch.cat(part) for part in zip(*found))
    return Guidance(
        family, source, context.outcomes.for_other_scores(context.clean, rows, scores, context.plan.goal.aim)
    )
