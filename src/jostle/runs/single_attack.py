"""Run one attack, as a strategy of one stage."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import as_tensor, like, padded_like
from jostle.attacks.protocol import Method
from jostle.engine.engine import UNLIMITED
from jostle.engine.objectives import Smallest
from jostle.engine.outcomes import Status
from jostle.engine.verifiers import SINGLE_ATTACK
from jostle.evaluation.context import StageContext
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Batch, Shard
from jostle.evaluation.stage import Stage, Strategy
from jostle.evaluation.strategies import nearest
from jostle.evaluation.strategies.clean_pass import look_again
from jostle.evaluation.strategies.further_attacks import run_named
from jostle.models.ledger import CapReached
from jostle.problem.problem import Problem
from jostle.runs.driver import drive
from jostle.runs.store.memory import Store
from jostle.runs.worker import Worker
from jostle.sizes import block_starts


@dataclass(frozen=True)
class Result:
    """Each attribute has one entry for each input, as tensors or arrays to match x.

    Attributes:
        adversarial: The verified example, or else the point that came closest. Always within the threat.
        success: Whether a fresh model call on `adversarial` was fooled. True for inputs wrong from the start.
        queries: Model rows spent, with the clean check and the final check.
        distance: From the input to `adversarial`, in the norm and the units of eps. With no eps, `adversarial` is
            the nearest example found, and the distance is infinite if there is none.
        errors: Queries answered with NaN or infinity. A failure with errors says nothing about robustness. A search
            that `max_queries` cut short counts one error.
    """

    adversarial: Any
    success: Any
    queries: Any
    distance: Any
    errors: Any

    @property
    def curve(self) -> tuple[Any, Any]:
        """These are the query counts in rising order, and the share of all inputs that were fooled within each."""
        counts, found = torch.unique(as_tensor("queries", self.queries[self.success]), return_counts=True)
        return like(self.queries, counts), like(self.queries, found.cumsum(0) / len(self.success))

    def __repr__(self) -> str:
        count = len(self.success)
        return f"Result({int(self.success.sum())} of {count} fooled, {int(self.queries.sum())} queries in all)"


def run_attack(
    problem: Problem, method: Method, *, surrogates: list[Any], budget: int, seed: int, early_stop: bool = True
) -> Result:
    """The result holds tensors. Without `early_stop`, every usable input takes every step."""
    (threat,), x = problem.threats, problem.source.read(0, problem.source.count)
    method.require_norm(threat.name)
    plan = Plan(
        threats=problem.threats,
        goal=problem.goal,
        objective=problem.objective,
        options=problem.options,
        budget=budget,
        seed=seed,
        majority_rule=SINGLE_ATTACK,
    )
    worker = Worker(problem.model, surrogates, plan, _strategy(method, problem, early_stop))
    starts = block_starts(len(x), x.shape[1:].numel(), worker.subject(x).oracle.device)
    collector = _Collector(problem, x, starts)

    def read(number: int) -> Batch:
        return problem.batch(starts, number, x[starts[number] : starts[number + 1]])

    try:
        drive(plan, worker, collector, read, len(starts) - 1)
    except CapReached as stop:
        cut_short = collector.close_early()
        warnings.warn(
            f"{stop} The search was cut short for {cut_short} inputs, which each count an error.", stacklevel=3
        )
        return collector.result
    result = collector.result
    if spoilt := int(((result.errors > 0) & ~result.success).sum()):
        warnings.warn(
            f"The model returned NaN or infinity for {spoilt} inputs that were not fooled. "
            "That is no sign of robustness.",
            stacklevel=3,
        )
    return result


def _strategy(method: Method, problem: Problem, early_stop: bool) -> Strategy:
    def within_the_radius(context: StageContext) -> None:
        rows = context.survivors if early_stop else context.outcomes.usable.nonzero()[:, 0]
        run_named(context, method, rows, UNLIMITED, early_stop)

    def smallest(context: StageContext) -> None:
        run_named(context, method, context.survivors, nearest.spare(context))
        nearest.draw_in(context)

    opening, work = _recheck_mistakes if early_stop else lambda context: None, within_the_radius
    if isinstance(problem.objective, Smallest):
        opening, work = _notice_randomness, smallest
    search = problem.domain.own_attack(method) or work
    return Strategy(opening, (Stage(method.name, search, needs_survivors=False, closes=True, streams=method.name),))


def _notice_randomness(context: StageContext) -> None:
    """A random model would otherwise seem to be fooled ever nearer, by luck."""
    look_again(context)
    _recheck_mistakes(context)


def _recheck_mistakes(context: StageContext) -> None:
    """One second look shows whether the model is random, and so whether the other mistakes could be luck."""
    mistakes = context.outcomes.rows_with(Status.WRONG)
    context.judge.verify(mistakes[:1], "", context.ceiling)
    if context.oracle.state.random:
        context.judge.verify(mistakes[1:], "", context.ceiling)


class _Collector(Store):
    """This writes each finished block into the result, so that nothing is held twice."""

    def __init__(self, problem: Problem, x: Tensor, starts: list[int]) -> None:
        super().__init__()
        self._threat, self._x, self._starts = problem.threats[0], x, starts
        self._seeks_smallest = isinstance(problem.objective, Smallest)
        self._in_hand: tuple[int, Shard] | None = None  # This is the worker's own shard, which goes on changing.
        self.result = Result(
            adversarial=torch.empty_like(x),
            success=torch.zeros(len(x), dtype=torch.bool),
            queries=torch.zeros(len(x), dtype=torch.long),
            distance=torch.zeros(len(x), dtype=torch.float64),
            errors=torch.zeros(len(x), dtype=torch.long),
        )

    def put(self, number: int, shard: Shard, finished: bool) -> None:
        self._in_hand = None if finished else (number, shard)
        if finished:
            self._write(number, shard)

    def close_early(self) -> int:
        """Keep what the unfinished blocks have found, and return how many inputs' searches were cut short."""
        result, first = self.result, self._starts[len(self._shards)]
        result.adversarial[first:] = padded_like(self._x[first:], result.adversarial)
        result.distance[first:] = math.inf if self._seeks_smallest else 0
        if self._in_hand is not None:
            self._write(*self._in_hand)
        # With no radius, an example that was found may be far from the nearest.
        cut_short = result.distance[first:] > 0 if self._seeks_smallest else ~result.success[first:]
        result.errors[first:] += cut_short
        return int(cut_short.sum())

    def _write(self, number: int, shard: Shard) -> None:
        self.result = replace(self.result, adversarial=padded_like(self.result.adversarial, shard.adversarial))
        result, outcomes, block = self.result, shard.outcomes, slice(self._starts[number], self._starts[number + 1])
        result.adversarial[block] = padded_like(shard.adversarial, result.adversarial)
        result.success[block], result.queries[block] = outcomes.fooled, outcomes.queries
        result.errors[block] = outcomes.errors
        clean = self._threat.clean_points(self._x[block])
        result.distance[block] = self._threat.distance(outcomes.best.to(clean.device), clean, outcomes.index)
        if self._seeks_smallest:
            result.distance[block][~result.success[block]] = math.inf
        self._shards[number] = shard.summary()
