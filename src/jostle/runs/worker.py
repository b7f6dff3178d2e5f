"""Take shards through a strategy's stages, on this machine."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

import jostle
from jostle.engine.opening import open_outcomes, require_usable
from jostle.engine.outcomes import Outcomes
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.model_changed import Watch
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Batch, Need, RadiusState, Shard, StageRun
from jostle.evaluation.stage import Stage, Strategy
from jostle.evaluation.subject import Subject
from jostle.evaluation.symptoms import symptoms_of
from jostle.models.adapters.served.endpoint import Endpoint
from jostle.models.card import unwrapped
from jostle.models.gradients.surrogates import Surrogates
from jostle.models.oracle import Oracle
from jostle.models.session import session
from jostle.streams import digest


@dataclass(frozen=True)
class Job:
    batch: Batch
    shard: Shard | None  # This is its state so far.
    radius: int
    forced: frozenset[Need]


class Worker:
    def __init__(self, model: Any, surrogates: list[Any], plan: Plan, strategy: Strategy) -> None:
        self.model, self._surrogates, self._plan, self.strategy = model, surrogates, plan, strategy
        self._subject: Subject | None = None
        self.on_queries: Callable[[str, int], None] = lambda stage, count: None

    def subject(self, example: torch.Tensor) -> Subject:
        if self._subject is None:
            oracle = Oracle(self.model, example, self._plan.options)
            self._subject = Subject(oracle, Surrogates(self._surrogates, example, oracle), example)
        return self._subject

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[int, Shard]]:
        for job in jobs:
            for shard in self.advance(job):
                yield job.batch.number, shard

    def advance(self, job: Job) -> Iterator[Shard]:
        """Yield the shard after every stage.

        It is the worker's own and goes on changing, so copy what is to be kept.
        """
        if job.shard is None:
            context = self._opened(job.batch)
            yield context.shard
        else:
            context = self._resumed(job.batch, job.shard, job.radius)
        context.forced, state = set(job.forced), context.shard.radii[job.radius]
        done, state.finished = {run.name for run in state.history}, False
        for stage in self.strategy.stages:
            if stage.objective is not None and not isinstance(self._plan.objective, stage.objective):
                continue
            reason = None if stage.name in done and not stage.closes else stage.when(context)
            if not reason:
                continue
            if len(context.survivors) or not stage.needs_survivors:
                state.history.append(self._run_stage(context, stage, reason))
                if not stage.closes:
                    yield context.shard
        state.met, state.finished = context.forced | symptoms_of(context).needs().keys(), True
        yield context.shard

    def _opened(self, batch: Batch) -> StageContext:
        plan, subject = self._plan, self.subject(batch.x)
        subject.oracle.forget()
        x = batch.x.to(subject.oracle.device)
        outcomes = Outcomes.blank(
            torch.arange(len(x)) + batch.start, plan.threats[0].clean_points(x), len(plan.threats)
        )
        shard = Shard(outcomes, subject.oracle.state, x[:0], [RadiusState()])
        context = StageContext(subject, plan, batch, shard, radius=0)
        with self._session(context, "opening"):
            open_outcomes(context.meter, context.threat, context.clean, batch.truth, batch.targets, plan.budget)
            if not batch.number:
                require_usable(outcomes)
            self.strategy.opening(context)
        return context

    def _resumed(self, batch: Batch, stored: Shard, radius: int) -> StageContext:
        subject = self.subject(batch.x)
        shard = stored.copy_to(subject.oracle.device)
        subject.oracle.recall(shard.model)
        if len(shard.radii) == radius:
            shard.radii.append(RadiusState(shard.radii[0].measured.for_next_radius()))
            shard.outcomes.begin_radius()
        return StageContext(subject, self._plan, batch, shard, radius)

    def _run_stage(self, context: StageContext, stage: Stage, reason: str) -> StageRun:
        outcomes = context.outcomes
        queries, broken = outcomes.queries.clone(), len(outcomes.broken)
        context.streams = stage.streams or f"{context.radius} {stage.name}"
        watch = Watch(context)
        context.meter.on_queries = partial(self._spend, watch, stage)
        with self._session(context, context.streams):
            stage.work(context)
            watch.check()
        # The watch refers to the context, and such a circle would keep the shard in memory until a collection.
        context.meter.on_queries = lambda count: None
        spent = outcomes.queries - queries
        return StageRun(
            name=stage.name,
            reason=reason,
            inputs=int((spent > 0).sum()),
            broken=len(outcomes.broken) - broken,
            queries=int(spent.sum()),
            version=jostle.__version__,
        )

    def _spend(self, watch: Watch, stage: Stage, queries: int) -> None:
        self.on_queries(stage.name, queries)
        watch.count(queries)

    @contextmanager
    def _session(self, context: StageContext, streams: str) -> Iterator[None]:
        """A random model's draws depend on the shard and the stage, so a resumed run sees the same ones."""
        plan, shard, retried = self._plan, context.shard, self._retried()
        seed = digest(plan.seed, context.batch.start, streams)
        with session(self.model, self._surrogates, plan.options.keep_mode, seed, context.oracle.device):
            yield
        shard.retried += self._retried() - retried
        shard.broken_inputs = context.x[shard.outcomes.broken]
        applied = context.threat.apply(
            shard.outcomes.best, context.x, torch.arange(len(context.x), device=context.x.device)
        )
        shard.applied = None if applied is shard.outcomes.best else applied

    def _retried(self) -> int:
        served = unwrapped(self.model)
        return served.retried if isinstance(served, Endpoint) else 0
