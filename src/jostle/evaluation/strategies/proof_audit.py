"""A short search on some of the proved inputs. It owes nothing to the prover, and must fail for any proof to count."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.gradient.pgd import pgd
from jostle.attacks.protocol import Method
from jostle.attacks.scores import memory
from jostle.engine.engine import Task, run_task
from jostle.engine.keepers import Keeper, MarginKeeper, NearestKeeper, Terms
from jostle.engine.objectives import within
from jostle.engine.outcomes import Status
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.no_gradient import MissingGradient
from jostle.evaluation.diagnostics.proofs import Proofs
from jostle.evaluation.tally import Family
from jostle.models.gradients.source import NoGradient
from jostle.proofs.claims import NoProof, Prover
from jostle.spaces import Ball

KEPT_FOR_THE_AUDIT = 6  # So many of each input's queries are kept for this.
_FEWEST_QUERIES = 4  # An input must have so many left, for a search to be worth the name.
_CLOSEST, _SPREAD = 8, 8  # So many inputs are those most likely to break, and so many come from the rest.
_LEAST_ALLOWANCE = 30  # The search by scores gets at least so many queries.


def queries_left(context: StageContext) -> Tensor:
    return context.ceiling - context.outcomes.queries


def audit_proved_inputs(context: StageContext, prover: Prover) -> None:
    outcomes = context.outcomes
    if not len(proved := outcomes.rows_with(Status.PROVED)):
        return
    rows = _chosen(context, proved[outcomes.margin[proved].argsort(descending=True, stable=True)])
    with outcomes.reopened(rows):  # If one breaks, the diagnostic of proofs finds the contradiction.
        _search(context, rows, context.judge.space, MarginKeeper)


def audit_proved_distances(context: StageContext, prover: Prover) -> None:
    """With no radius, each input is searched within the largest radius that was proved for it."""
    outcomes, safe = context.outcomes, context.outcomes.safe_distance
    if not len(proved := (safe > 0).nonzero()[:, 0]):
        return
    chosen = _chosen(context, proved[safe[proved].argsort(stable=True)])
    _search(context, chosen, within(context.judge, safe), partial(NearestKeeper, near_enough=safe))
    if len(rows := proved[outcomes.distance[proved].isfinite()]):
        region = context.judge.space(rows, safe[rows])
        inside = region.contains(outcomes.best[rows].to(region.clean).view_as(region.clean))
        context.measured[Proofs].proved_and_broken |= context.outcomes.indices(rows[inside])


def _chosen(context: StageContext, ranked: Tensor) -> Tensor:
    ranked = ranked[queries_left(context)[ranked] >= _FEWEST_QUERIES]
    if not len(ranked):
        raise NoProof("the budget left no queries to search the proved inputs")
    rest = ranked[_CLOSEST:]
    return torch.cat([ranked[:_CLOSEST], rest[:: max(1, len(rest) // _SPREAD)][:_SPREAD]]).sort().values


def _search(
    context: StageContext, rows: Tensor, around: Callable[[Tensor], Ball], keeper: Callable[[Terms], Keeper]
) -> None:
    """The engine is called directly, so that the audit does not pass for one of the run's searches in the report."""
    schedule = context.schedule
    searches = [(Family.SCORES, memory.method(), max(_LEAST_ALLOWANCE, schedule.audit_queries // 2))]
    if not context.measured[MissingGradient].no_gradient:
        searches.insert(0, (Family.GRADIENT, Method(partial(pgd, steps=schedule.pgd_steps)), schedule.pgd_steps + 2))
    for family, method, allowance in searches:
        task = Task(
            method=replace(method, finds_nearest=False),
            rows=rows,
            attack_name=family.value,
            streams=f"{context.streams} {family.value}",
            gradient=context.subject.own_gradient,
            allowance=allowance,
            around=around,
            keeper=keeper,
        )
        with suppress(NoGradient):  # The search by scores still follows.
            run_task(task, context.judge, context.subject.surrogates, context.plan.seed, context.ceiling)
