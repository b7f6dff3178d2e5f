"""Spend gradient steps where they are likely to pay: on the (input, rival class) pairs that have come closest."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.attacks import descent
from jostle.attacks.pgd import pgd
from jostle.attacks.protocol import Method
from jostle.attacks.targeted_pgd import ANY, Start, targeted_pgd
from jostle.engine.outcomes import Outcomes
from jostle.evaluation import finders
from jostle.evaluation.context import Guidance, ShardContext
from jostle.evaluation.schedule import RestartRound
from jostle.goals import Aim
from jostle.goals.aim import leads, rival_scores

_EXTRA_QUERIES = 3  # in a run: two for ODI, and one for its last point
_LEAST_IN_A_TRIAL = 8  # inputs in each half of the first wide round
_NEAREST = 9  # rivals that the wide rounds go through
_LEAST_GAIN = 0.3  # of the clean margin: a leap is measured against at least this


def plain_pgd(context: ShardContext) -> None:
    """What a simple check would have claimed. Its successes count, too."""
    method = Method(partial(pgd, steps=context.schedule.pgd_steps))
    context.attack(finders.PGD, method, context.survivors, int(context.schedule.pgd_share * context.spare + 1e-9))


def descend(context: ShardContext, guidance: Guidance, rounds: tuple[descent.DescentRound, ...] | None = None) -> None:
    """In place of the rounds below, with no radius and in L1 and L0."""
    method = descent.method(rounds or context.schedule.descent_rounds)
    context.attack(replace(guidance, record=None), method, context.survivors, _allowance(context))


def restart_round(
    context: ShardContext, guidance: Guidance, rules: RestartRound, by_clean_scores: bool = False
) -> None:
    rows, rivals = _near_pairs(context, guidance.record or context.outcomes, rules, by_clean_scores)
    cost = context.eot_samples(guidance.finder) * max(1, rules.rivals) * (rules.steps + _EXTRA_QUERIES)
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


def restart_rounds(context: ShardContext, guidance: Guidance, rounds: Iterable[RestartRound]) -> None:
    streams = context.streams
    for number, rules in enumerate(rounds):
        context.streams = f"{streams} {number}"
        restart_round(context, guidance, rules, by_clean_scores=not number)
    context.streams = streams


def run_against_all_rivals(context: ShardContext, guidance: Guidance, rules: RestartRound, rows: Tensor) -> Tensor:
    """Give each of the rows one run from its input, and return those that were won."""
    rivals, starts = torch.full_like(rows, ANY), torch.full_like(rows, Start.CLEAN)
    return _run(context, guidance, steps=rules.steps, softness=rules.softness, rows=rows, rivals=rivals, starts=starts)


def wide_rounds(context: ShardContext, guidance: Guidance, whole_turn: bool = False) -> None:
    """As many as keep helping. After a leap, other pairs may be near."""
    streams, schedule = context.streams, context.schedule
    for number in range(1 + schedule.wide_rounds):
        wanted = restarts_helped(context, guidance.finder, number) or (
            whole_turn and number <= _rounds_in_a_turn(context)
        )
        if wanted and len(context.survivors):
            context.streams = f"{streams} wide {number}"
            wide_round(context, guidance, number)
    if leapt_at_first(context, guidance.finder):
        for number, rules in enumerate(schedule.after_a_leap):
            context.streams = f"{streams} again {number}"
            restart_round(context, guidance, rules)
    context.streams = streams


def leapt_at_first(context: ShardContext, finder: str) -> str | None:
    return "other pairs may be close now" if 0 in context.measurements.restart_leaps.get(finder, ()) else None


def wide_round(context: ShardContext, guidance: Guidance, number: int) -> None:
    """Fresh starts for inputs however far they seem: on a plateau, the margin shows nothing until the edge.

    The first is a trial on some survivors. Later ones take all survivors, and go through the rivals in turn.
    """
    outcomes, schedule = guidance.record or context.outcomes, context.schedule
    rows = context.survivors if number else context.audited(_LEAST_IN_A_TRIAL, outcomes)
    ranked = rival_scores(outcomes.clean_scores[rows], outcomes.labels[rows]).argsort(dim=1, descending=True)
    first, nearest = schedule.wide_rivals * (number - 1), min(_NEAREST, ranked.shape[1] - 1)
    places = [(first + run) % nearest for run in range(schedule.wide_rivals)] if number else [0]
    rivals = torch.cat([torch.full_like(ranked[:, :1], ANY), ranked[:, places]], 1)
    starts = torch.full_like(rivals, Start.ODI)
    if number <= _rounds_in_a_turn(context):  # each rival gets one run from the input: noise can push it onto a plateau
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
    if (context.outcomes.fooled[rows] | (outcomes.margin[rows] - before > leap)).any():
        context.measurements.restart_leaps.setdefault(guidance.finder, set()).add(number)


def restarts_helped(context: ShardContext, finder: str, number: int) -> str | None:
    """Whether wide round `number` is worth running: the last turn through the rivals came much closer somewhere."""
    turn = _rounds_in_a_turn(context)
    if not number:
        return "margins may hide a plateau"
    recent = context.measurements.restart_leaps.get(finder, set()) & set(range(number - turn, number))
    return "fresh starts brought an input much closer" if recent else None


def _rounds_in_a_turn(context: ShardContext) -> int:
    return _NEAREST // context.schedule.wide_rivals


def _allowance(context: ShardContext) -> int:
    return int(context.schedule.gradient_share * context.spare)


def _run(
    context: ShardContext,
    guidance: Guidance,
    *,
    steps: int,
    rows: Tensor,
    rivals: Tensor,
    starts: Tensor,
    softness: float,
) -> Tensor:
    method = Method(partial(targeted_pgd, steps=steps, softness=softness), footprint=lambda values: 2)
    return context.attack(guidance, method, rows, _allowance(context), rival=rivals, start=starts)


def _near_pairs(
    context: ShardContext, outcomes: Outcomes, rules: RestartRound, by_clean_scores: bool
) -> tuple[Tensor, Tensor]:
    """Sorted rows, each listed once for every rival that it should be run toward."""
    rows = context.survivors
    if not rules.rivals:
        return rows, torch.full_like(rows, ANY)
    labels = outcomes.labels[rows]
    if context.plan.goal.aim is Aim.REACH:
        first, best = context.meter.margins(rows, outcomes.clean_scores[rows])[:, None], outcomes.margin[rows, None]
    else:
        first = rival_scores(leads(outcomes.clean_scores[rows], labels), labels)
        best = rival_scores(outcomes.lead[rows], labels)
    count = min(rules.rivals, max(1, best.shape[1] - 1))
    nearest = (first if by_clean_scores else best).topk(count, 1).indices
    left, gained = -best.gather(1, nearest), (best - first).gather(1, nearest)
    near = torch.ones_like(left, dtype=torch.bool) if rules.margin_left is None else left < rules.margin_left * gained
    return rows[near.nonzero()[:, 0]], nearest[near]
