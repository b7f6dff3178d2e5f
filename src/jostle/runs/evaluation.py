"""An evaluation from start to finish: plan it, resume or begin it, drive it, and report."""

import math
import numbers
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from jostle.attacks.protocol import Method
from jostle.engine.verifiers import EVALUATION
from jostle.errors import InputError, ModelError
from jostle.evaluation.diagnostics.model_changed import ModelChanged, reserve_for_checks
from jostle.evaluation.plan import Plan
from jostle.evaluation.schedule import EFFORTS
from jostle.evaluation.stage import Strategy
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.evaluation.strategies.proving import SECONDS, Proving
from jostle.evaluation.tally import OWN_NAMES
from jostle.models.identity.content import content_of
from jostle.models.ledger import CapReached
from jostle.models.oracle import device_of
from jostle.problem.problem import Problem
from jostle.runs import manifest
from jostle.runs.cluster import connect
from jostle.runs.driver import Executor, drive
from jostle.runs.funding import Demand, Funds
from jostle.runs.progress import Progress, ProgressTracker
from jostle.runs.results import Conclusion
from jostle.runs.resume import most_rows_to_resume, resume
from jostle.runs.store.folder import RunFolder
from jostle.runs.store.memory import Store
from jostle.runs.stored_report import StoredReport
from jostle.runs.worker import Worker
from jostle.sizes import shard_starts

_TO_READ_A_NETWORK = 5  # This is the most rows for each input, which a shard of one takes.


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """These options say how an evaluation searches."""

    effort: str
    seed: int
    attacks: Sequence[Method]
    surrogates: list[Any]
    prove: Any


def plan_evaluation(problem: Problem, search: SearchOptions, budget: int | None) -> tuple[Plan, Callable[[], Strategy]]:
    """Return the plan, and a function that builds the strategy. Unlike its stages, that can be sent to a cluster."""
    threats, schedule = problem.threats, EFFORTS[search.effort]
    if not problem.source.count:
        raise InputError("x holds no inputs, so there is no accuracy to measure.")
    names = [method.name for method in search.attacks]
    if clash := [name for name in names if names.count(name) > 1 or name in OWN_NAMES]:
        raise InputError(f"Two attacks are called {clash[0]!r}. Rename one: jostle.method(..., name='other').")
    for method in search.attacks:
        method.require_norm(threats[0].name)
    options = StrategyOptions(schedule, search.attacks, bool(search.surrogates), _proving(search.prove))
    budget = schedule.budget * len(threats) if budget is None else budget
    plan = Plan(
        threats=threats,
        goal=problem.goal,
        objective=problem.objective,
        options=problem.options,
        budget=budget,
        seed=search.seed,
        majority_rule=EVALUATION,
        reserve=reserve_for_checks(budget),
        prove=search.prove if search.prove is None or isinstance(search.prove, bool) else float(search.prove),
        schedule=schedule,
    )
    build_strategy = partial(problem.domain.strategy, threats[0], options)
    build_strategy()  # This refuses any option that the strategy cannot use.
    return plan, build_strategy


def _proving(prove: Any) -> Proving | None:
    if prove is None:
        return Proving()
    if isinstance(prove, bool):
        return Proving(asked=True, seconds=SECONDS) if prove else None
    if not isinstance(prove, numbers.Real) or not 0 < float(prove) < math.inf:
        raise InputError(f"prove must be True, False, or the seconds to spend on each input, not {prove!r}.")
    return Proving(asked=True, seconds=float(prove))


def demand_of(problem: Problem, plan: Plan, out: Path | None) -> Demand:
    """Return what an evaluation would like to spend, with what it takes to resume the run in `out`."""
    radii = len(plan.threats)
    for_reading = _TO_READ_A_NETWORK * radii if plan.prove else 0
    # Proofs are made again at each radius, with a whole budget.
    for_resuming = 0 if out is None else most_rows_to_resume(RunFolder(out), plan.budget * radii + for_reading)
    return Demand(problem, plan.budget, for_reading * problem.source.count, for_resuming)


def run_evaluation(
    funds: Funds,
    search: SearchOptions,
    out: Path | None,
    *,
    name: str | None,
    ray: str | bool | None,
    progress: Callable[[Progress], None] | None,
) -> StoredReport:
    problem, surrogates = funds.problem, search.surrogates
    plan, build_strategy = plan_evaluation(problem, search, funds.budget)
    strategy = build_strategy()
    with funds.ledger.in_force(), ExitStack() as stack:
        count, example = problem.source.count, problem.source.read(0, 1)
        cluster = None if ray is None or ray is False else stack.enter_context(connect(ray))
        if cluster is None:
            starts = shard_starts(count, example.numel(), device_of(problem.model) or example.device)
        else:
            starts = cluster.shard_starts(problem.model, count, example.numel())
        spec = manifest.describe(
            problem, plan, effort=search.effort, surrogates=surrogates, attacks=search.attacks, name=name, starts=starts
        )
        worker, store = Worker(problem.model, surrogates, plan, strategy), Store() if out is None else RunFolder(out)
        oracle = worker.subject(example).oracle
        if out is not None:
            spec.model_content = content_of(problem.model)
        if isinstance(store, RunFolder) and (earlier := stack.enter_context(store.claimed())) is not None:
            resume(store, earlier, spec, plan, worker, partial(problem.batch, earlier.starts))
        store.begin(spec, plan.threats)
        tracker = ProgressTracker(spec.starts, len(plan.threats), progress)
        worker.on_queries = tracker.spend
        executor: Executor = worker
        if cluster is not None:
            cluster.start(problem.model, surrogates, plan, build_strategy, spec.starts, funds.ledger)
            executor = cluster
        conclusion, read = Conclusion(store, spec, problem, plan, strategy, oracle), partial(problem.batch, spec.starts)
        try:
            tracker.begin(funds.most_queries)
            drive(plan, executor, store, read, spec.shards, tracker.finish, tracker.keep)
            if spec.shards > 1:  # The shards' own checks cannot see a change between two of them.
                conclusion.require_steady(read(0))
            return conclusion.report()
        except ModelChanged as error:
            return conclusion.report(error)
        except (ModelError, CapReached) as error:
            if not any(store.summary(number) for number in range(spec.shards)):
                raise
            if isinstance(error, CapReached):
                return conclusion.report(error)
            error.report = conclusion.report(error)
            raise
