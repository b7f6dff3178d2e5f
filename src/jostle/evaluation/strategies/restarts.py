"""Spend gradient steps where they are likely to pay: on the (input, rival class) pairs that have come closest."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.gradient import descent
from jostle.attacks.gradient.pgd import pgd
from jostle.attacks.gradient.targeted_pgd import ANY, Start, targeted_pgd
from jostle.attacks.protocol import Method
from jostle.engine.outcomes import Outcomes
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.launch import Guidance
from jostle.evaluation.schedule import RestartRound
from jostle.evaluation.strategies import triage
from jostle.evaluation.strategies.audits import audited_rows, closest_and_spread
from jostle.evaluation.tally import Family
from jostle.goals import Aim
from jostle.goals.aim import leads, rival_scores

_EXTRA_QUERIES = 3  # A run takes two queries for ODI, and one for its last point.
_LEAST_IN_A_TRIAL = 8  # Each half of the first wide round has so many inputs.
_NEAREST = 9  # The wide rounds go through so many rivals.
_NO_CLOSE_CALL = 0.2  # On a nearly linear model, a win says nothing unless it took this share of a leap.
_LEAST_GAIN = 0.3  # A leap is measured against at least this share of the clean margin.


def plain_pgd(context: StageContext) -> None:
    """Run plain PGD, to show what a simple check would have claimed. Its successes count too."""
    method = Method(partial(pgd, steps=context.schedule.pgd_steps))
    launch.attack(
        context, Family.PGD, method, context.survivors, int(context.schedule.pgd_share * context.spare + 1e-9)
    )


def descend(context: StageContext, guidance: Guidance, rounds: tuple[descent.DescentRound, ...] | None = None) -> None:
    """Follow the gradient in to the boundary. With no radius and in sparse balls, this takes the place of restarts."""
    method = descent.method(rounds or context.schedule.descent_rounds)
    launch.attack(context, replace(guidance, record=None), method, context.survivors, _allowance(context))


def soft_round(context: StageContext) -> None:
    """Give the survivors a run against all rivals. Far ones get it only if the model turns out to be curved."""
    guidance, rules, rows = Guidance(Family.GRADIENT), context.schedule.soft_round, context.survivors
    margins = context.outcomes.margin[rows]
    usual = triage.usual_gains(context, rows)
    tried = triage.rows_to_try(context, usual)
    run_against_all_rivals(context, guidance, rules, tried)
    triage.note_the_trial(context, margins, usual, rows)
    if not context.notes.is_nearly_linear:
        run_against_all_rivals(context, guidance, rules, rows[~torch.isin(rows, tried)])


def step_toward_each_rival(context: StageContext) -> None:
    """A far rival may gain fast, which plain PGD would not see. So only a trial can show which are out of reach."""
    rules, outcomes = context.schedule.first_round, context.outcomes
    rows, rivals = _near_pairs(context, outcomes, rules, by_clean_scores=True)
    behind = -_clean_leads(context, outcomes, rows).gather(1, rivals[:, None])[:, 0]

    def step(pairs: Tensor) -> None:
        starts = torch.full_like(rows[pairs], Start.CLEAN)
        guidance = Guidance(Family.GRADIENT)
        _run(context, guidance, steps=rules.steps, softness=0, rows=rows[pairs], rivals=rivals[pairs], starts=starts)

    if not context.notes.is_nearly_linear:
        step(torch.ones_like(rows, dtype=torch.bool))
        return
    in_trial = torch.isin(rows, triage.sentinels(context.survivors))
    step(in_trial)
    gained = _best_leads(context, outcomes, rows).gather(1, rivals[:, None])[:, 0] + behind
    step(~in_trial & triage.pairs_in_reach(behind, gained))


def restart_round(
    context: StageContext, guidance: Guidance, rules: RestartRound, by_clean_scores: bool = False
) -> None:
    rows, rivals = _near_pairs(context, guidance.record or context.outcomes, rules, by_clean_scores)
    cost = launch.eot_samples(context, guidance.family) * max(1, rules.rivals) * (rules.steps + _EXTRA_QUERIES)
    starts = rows.new_tensor(rules.starts[: max(1, _allowance(context) // cost)])
    _run(
        context,
        guidance,
        steps=rules.steps,
        softness=rules.softness,
        rows=rows.repeat_interleave(len(starts)),
        rivals=rivals.repeat_interleave(len(starts)),
        starts=starts.repeat(len(rows)),
    )


def restart_rounds(context: StageContext, guidance: Guidance, rounds: Iterable[RestartRound]) -> None:
    streams = context.streams
    for number, rules in enumerate(rounds):
        context.streams = f"{streams} {number}"
        restart_round(context, guidance, rules, by_clean_scores=not number)
    context.streams = streams


def run_against_all_rivals(context: StageContext, guidance: Guidance, rules: RestartRound, rows: Tensor) -> Tensor:
    """Give each of the rows one run from its input, and return those that were won."""
    rivals, starts = torch.full_like(rows, ANY), torch.full_like(rows, Start.CLEAN)
    return _run(context, guidance, steps=rules.steps, softness=rules.softness, rows=rows, rivals=rivals, starts=starts)


def wide_rounds(context: StageContext, guidance: Guidance, whole_turn: bool = False) -> None:
    """Run wide rounds for as long as they help. After a leap, other pairs may be near, so those run again."""
    streams, schedule = context.streams, context.schedule
    for number in range(1 + schedule.wide_rounds):
        wanted = restarts_helped(context, guidance.family, number) or (
            whole_turn and number <= _rounds_in_a_turn(context)
        )
        if wanted and len(context.survivors):
            context.streams = f"{streams} wide {number}"
            wide_round(context, guidance, number)
    if first_restart_helped(context, guidance.family):
        for number, rules in enumerate(schedule.after_a_leap):
            context.streams = f"{streams} again {number}"
            restart_round(context, guidance, rules)
    context.streams = streams


def first_restart_helped(context: StageContext, family: Family) -> str | None:
    return "other pairs may be close now" if 0 in context.notes.restart_leaps.get(family.value, ()) else None


def wide_round(context: StageContext, guidance: Guidance, number: int) -> None:
    """Start afresh for inputs however far they seem, since on a plateau the margin shows nothing until the edge.

    The first round is a trial on some survivors. Later ones take all survivors, and go through the rivals in turn.
    """
    outcomes, schedule = guidance.record or context.outcomes, context.schedule
    rows = context.survivors if number else _rows_for_the_trial(context, outcomes)
    ranked = rival_scores(outcomes.clean_scores[rows], outcomes.labels[rows]).argsort(dim=1, descending=True)
    first, nearest = schedule.wide_rivals * (number - 1), min(_NEAREST, ranked.shape[1] - 1)
    places = [(first + run) % nearest for run in range(schedule.wide_rivals)] if number else [0]
    rivals = torch.cat([torch.full_like(ranked[:, :1], ANY), ranked[:, places]], 1)
    starts = torch.full_like(rivals, Start.ODI)
    if number <= _rounds_in_a_turn(context):
        # Each rival gets one run from the input itself, since noise can push a run onto a plateau.
        starts[:, 1:] = Start.CLEAN
    else:
        starts[:, number % 2 :: 2] = Start.WINDOW_RESET
    before, clean = outcomes.margin[rows], context.meter.margins(rows, outcomes.clean_scores[rows])
    listed = rows.repeat_interleave(rivals.shape[1])
    _run(
        context,
        guidance,
        steps=schedule.wide_steps,
        softness=schedule.wide_softness[number % len(schedule.wide_softness)],
        rows=listed,
        rivals=rivals.flatten(),
        starts=starts.flatten(),
    )
    leap = (schedule.later_leap if number else schedule.first_leap) * (before - clean).clamp(min=_LEAST_GAIN * -clean)
    won = context.outcomes.fooled[rows]  # A run stops when it wins, so it might have leapt.
    if context.notes.is_nearly_linear:
        won = won & (-before > _NO_CLOSE_CALL * leap)
    if (won | (outcomes.margin[rows] - before > leap)).any():
        context.notes.restart_leaps.setdefault(guidance.family.value, set()).add(number)


def _rows_for_the_trial(context: StageContext, outcomes: Outcomes) -> Tensor:
    """Where the soft round has already spoken against plateaus, a few inputs are enough."""
    if context.notes.is_nearly_linear:
        return closest_and_spread(context, _LEAST_IN_A_TRIAL // 2, outcomes)
    return audited_rows(context, _LEAST_IN_A_TRIAL, outcomes)


def restarts_helped(context: StageContext, family: Family, number: int) -> str | None:
    """Say why wide round `number` is worth running. It is if the last turn through the rivals came much closer."""
    turn = _rounds_in_a_turn(context)
    if not number:
        return "margins may hide a plateau"
    recent = context.notes.restart_leaps.get(family.value, set()) & set(range(number - turn, number))
    return "fresh starts brought an input much closer" if recent else None


def _rounds_in_a_turn(context: StageContext) -> int:
    return _NEAREST // context.schedule.wide_rivals


def _allowance(context: StageContext) -> int:
    return int(context.schedule.gradient_share * context.spare)


def _run(
    context: StageContext,
    guidance: Guidance,
    *,
    steps: int,
    rows: Tensor,
    rivals: Tensor,
    starts: Tensor,
    softness: float,
) -> Tensor:
    method = Method(partial(targeted_pgd, steps=steps, softness=softness), footprint=lambda values: 2)
    return launch.attack(context, guidance, method, rows, _allowance(context), rival=rivals, start=starts)


def _clean_leads(context: StageContext, outcomes: Outcomes, rows: Tensor) -> Tensor:
    """Return each rival's lead at the clean inputs. With a target, that is the only rival."""
    scores, labels = outcomes.clean_scores[rows], outcomes.labels[rows]
    if context.plan.goal.aim is Aim.REACH:
        return context.meter.margins(rows, scores)[:, None]
    return rival_scores(leads(scores, labels), labels)


def _best_leads(context: StageContext, outcomes: Outcomes, rows: Tensor) -> Tensor:
    """Return the highest lead that each rival has had so far."""
    if context.plan.goal.aim is Aim.REACH:
        return outcomes.margin[rows, None]
    return rival_scores(outcomes.lead[rows], outcomes.labels[rows])


def _near_pairs(
    context: StageContext, outcomes: Outcomes, rules: RestartRound, by_clean_scores: bool
) -> tuple[Tensor, Tensor]:
    """Return sorted rows, each listed once for every rival that it should be run toward, and those rivals."""
    rows = context.survivors
    if not rules.rivals:
        return rows, torch.full_like(rows, ANY)
    first, best = _clean_leads(context, outcomes, rows), _best_leads(context, outcomes, rows)
    count = min(rules.rivals, max(1, best.shape[1] - 1))
    nearest = (first if by_clean_scores else best).topk(count, 1).indices
    left, gained = -best.gather(1, nearest), (best - first).gather(1, nearest)
    near = torch.ones_like(left, dtype=torch.bool) if rules.margin_left is None else left < rules.margin_left * gained
    return rows[near.nonzero()[:, 0]], nearest[near]
