"""A short search on some of the proved inputs. It owes nothing to the prover, and must fail for any proof to count."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from jostle.attacks import memory
from jostle.attacks.pgd import pgd
from jostle.attacks.protocol import Method
from jostle.engine.engine import Task, run_task
from jostle.engine.outcomes import Status
from jostle.evaluation import finders
from jostle.evaluation.context import ShardContext
from jostle.evaluation.nearest_context import NearestContext
from jostle.models.gradients.source import NoGradient
from jostle.proofs.claims import NoProof, Prover
from jostle.threats import Region

KEPT_FOR_THE_AUDIT = 6  # queries of each input
_FEWEST_QUERIES = 4  # that an input must have left for a search to be worth the name
_CLOSEST, _SPREAD = 8, 8  # inputs of a shard: those most likely to break, and some from all over the rest
_LEAST_ALLOWANCE = 30  # queries for the search by scores


def queries_left(context: ShardContext) -> Tensor:
    return context.ceiling - context.outcomes.queries


def audit_proved_inputs(context: ShardContext, prover: Prover) -> None:
    outcomes = context.outcomes
    if not len(proved := outcomes.rows_with(Status.PROVED)):
        return
    rows = _chosen(context, proved[outcomes.margin[proved].argsort(descending=True, stable=True)])
    outcomes.status[rows] = Status.OPEN  # Only an open input can be broken. The close then finds the contradiction.
    _search(context, rows, context.whole_region, near_enough=None)
    outcomes.status[rows[outcomes.status[rows] == Status.OPEN]] = Status.PROVED


def audit_proved_distances(context: ShardContext, prover: Prover) -> None:
    """With no radius, each input is searched within the largest radius that was proved for it."""
    assert isinstance(context, NearestContext)
    outcomes, safe = context.outcomes, context.outcomes.safe_distance
    if not len(proved := (safe > 0).nonzero()[:, 0]):
        return
    _search(context, _chosen(context, proved[safe[proved].argsort(stable=True)]), context.within(safe), safe)
    if len(rows := proved[outcomes.distance[proved].isfinite()]):
        region = context.region_at(rows, safe[rows])
        inside = region.contains(outcomes.best[rows].to(region.clean).view_as(region.clean))
        context.measurements.proved_and_broken |= context.indices(rows[inside])


def _chosen(context: ShardContext, ranked: Tensor) -> Tensor:
    ranked = ranked[queries_left(context)[ranked] >= _FEWEST_QUERIES]
    if not len(ranked):
        raise NoProof("the budget left no queries to search the proved inputs")
    rest = ranked[_CLOSEST:]
    return torch.cat([ranked[:_CLOSEST], rest[:: max(1, len(rest) // _SPREAD)][:_SPREAD]]).sort().values


def _search(
    context: ShardContext, rows: Tensor, around: Callable[[Tensor], Region], near_enough: Tensor | None
) -> None:
    """The engine is called directly, so that the audit does not pass for one of the run's searches in the report."""
    schedule = context.schedule
    searches = [(finders.SCORES, memory.method(), max(_LEAST_ALLOWANCE, schedule.audit_queries // 2))]
    if not context.measurements.no_gradient:
        searches.insert(0, (finders.GRADIENT, Method(partial(pgd, steps=schedule.pgd_steps)), schedule.pgd_steps + 2))
    for finder, method, allowance in searches:
        task = Task(
            method=replace(method, minimises=False),
            rows=rows,
            finder=finder,
            streams=f"{context.streams} {finder}",
            gradient=context.subject.own_gradient,
            allowance=allowance,
            around=around,
            near_enough=near_enough,
        )
        with suppress(NoGradient):  # The search by scores still follows.
            run_task(task, context.judge, context.surrogates, context.plan.seed, context.ceiling)
