"""Hand an attack to the engine, and keep the tally of what it wins."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.protocol import Method
from jostle.engine.engine import Task, run_task
from jostle.engine.keepers import Keeper
from jostle.engine.objectives import Smallest
from jostle.engine.outcomes import Outcomes
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.no_gradient import MissingGradient
from jostle.evaluation.tally import Family, Tally
from jostle.models.gradients.bpda import View
from jostle.models.gradients.source import GradientSource, NoGradient
from jostle.spaces import Ball

_AVERAGED = Family.GRADIENT, Family.BPDA, Family.SURROGATE  # For a random model, these average over several calls.


@dataclass(frozen=True)
class Guidance:
    """This says which family an attack belongs to, whose gradient it follows, and where it searches."""

    family: Family
    source: GradientSource | None = None  # Without one, it is the model's own gradient.
    record: Outcomes | None = None  # This records the borrowed scores, where the model's own do not show progress.
    adds_to_record: bool = True
    probing: bool = False  # If true, it measures the model, and does not set out to fool it.
    around: Callable[[Tensor], Ball] | None = None  # If given, it returns the space to search for some rows.


def bpda_guidance(context: StageContext, view: View) -> Guidance:
    return Guidance(Family.BPDA, context.subject.bpda_gradient(context.bpda, view))


def is_by_descent(context: StageContext) -> bool:
    """Return true if gradients are followed in to the boundary, and false if they go round a ball of fixed radius."""
    return isinstance(context.plan.objective, Smallest) or context.threat.space.sparse


def eot_samples(context: StageContext, family: Family) -> int:
    return context.schedule.eot_samples if context.oracle.state.random and family in _AVERAGED else 1


def attack(
    context: StageContext, by: Guidance | Family, method: Method, rows: Tensor, allowance: int, **state: Tensor
) -> Tensor:
    """Run an attack that the report lists even if it wins nothing, and return the rows that it won."""
    guidance = by if isinstance(by, Guidance) else Guidance(by)
    won = probe(context, guidance, method, rows, allowance, early_stop=True, **state)
    if won is None:
        return rows[:0]
    context.measured[Tally].wins.setdefault(guidance.family.value, set())
    return won


def probe(
    context: StageContext,
    guidance: Guidance,
    method: Method,
    rows: Tensor,
    allowance: int,
    *,
    early_stop: bool = True,
    **state: Tensor,
) -> Tensor | None:
    """Run an attack and return the rows that it won, or None if it needs a gradient and there is none."""
    task = Task(
        method=method,
        rows=rows,
        attack_name=guidance.family.value,
        streams=context.streams,
        gradient=guidance.source or context.subject.own_gradient,
        record=guidance.record,
        adds_to_record=guidance.adds_to_record,
        allowance=allowance,
        eot_samples=eot_samples(context, guidance.family),
        early_stop=early_stop,
        around=guidance.around,
        state=state,
    )
    if guidance.probing and is_by_descent(context):
        task = replace(task, around=partial(_space_for_probes, context), keeper=Keeper)
    try:
        won = pursue(context, task)
    except NoGradient as error:
        if guidance.family is not Family.BPDA:
            context.measured[MissingGradient].no_gradient = str(error) or "the backward pass failed"
        return None
    if len(won):
        context.measured[Tally].wins.setdefault(guidance.family.value, set()).update(context.outcomes.indices(won))
    return won


def pursue(context: StageContext, task: Task) -> Tensor:
    """Run a task for the run's objective, and return the rows that it won. It does not enter the tally."""

    def run(task: Task) -> None:
        run_task(
            task, context.judge, context.subject.surrogates, context.plan.seed, context.ceiling - context.final_draws
        )

    if not len(task.rows) or task.allowance <= 0:
        return task.rows[:0]
    if task.keeper is Keeper:
        run(task)
        return task.rows[:0]
    return context.plan.objective.pursue(task, context.judge, run, context.spare)


def _space_for_probes(context: StageContext, rows: Tensor) -> Ball:
    """Return a dense ball of the usual size, since finite differences need small changes to many values."""
    threat = context.threat.for_probes()
    radii = torch.full(rows.shape, threat.usual_radius(context.clean), dtype=torch.float64, device=rows.device)
    return threat.around(context.clean[rows], context.outcomes.index[rows], radii)
