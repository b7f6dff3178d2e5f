"""Hand shards to workers, and keep what comes back. Every kind of run goes through here."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from jostle.evaluation.measurements import pool
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Batch, Need, Shard
from jostle.evaluation.symptoms import Symptoms
from jostle.evaluation.tally import Tally
from jostle.runs.store.memory import Store
from jostle.runs.worker import Job

_log = logging.getLogger("jostle")


class Executor(Protocol):
    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[int, Shard]]: ...


def drive(
    plan: Plan,
    executor: Executor,
    store: Store,
    read: Callable[[int], Batch],
    shards: int,
    on_done: Callable[[int, int], None] = lambda radius, number: None,
    on_kept: Callable[[int, int], None] = lambda radius, number: None,
) -> None:
    """Masking that only shows over the whole data, or in some shards, is followed up in all of them."""
    for radius in range(len(plan.threats)):
        forced = frozenset[Need]()
        passed = any(len(shard.radii) > radius + 1 for shard in _summaries(store, shards))  # A run may resume past it.
        while True:
            todo = [] if passed else [n for n in range(shards) if _has_work(store.summary(n), radius, forced)]
            for number in sorted(set(range(shards)) - set(todo)):
                on_kept(radius, number)
            jobs = (Job(read(number), store.get(number), radius, forced) for number in todo)
            _run(executor, store, jobs, radius, on_done)
            measured = pool(shard.radii[radius].measured for shard in _summaries(store, shards))
            needs = Symptoms(measured, plan.objective).needs()
            if passed or needs.keys() <= forced:
                break
            forced |= needs.keys()


def _summaries(store: Store, shards: int) -> Iterator[Shard]:
    return (shard for shard in map(store.summary, range(shards)) if shard is not None)


def _has_work(shard: Shard | None, radius: int, forced: frozenset[Need]) -> bool:
    if shard is None or not shard.finished(radius):
        return True
    return bool(forced - shard.radii[radius].met) and bool(shard.radii[radius].measured[Tally].survivors)


def _run(
    executor: Executor, store: Store, jobs: Iterable[Job], radius: int, on_done: Callable[[int, int], None]
) -> None:
    logged: dict[int, int] = {}  # So many of each shard's stages are in the log.

    def noting(job: Job) -> Job:
        begun = job.shard is not None and radius < len(job.shard.radii)
        logged[job.batch.number] = len(job.shard.radii[radius].history) if job.shard and begun else 0
        return job

    try:
        for number, shard in executor.run(map(noting, jobs)):
            store.put(number, shard, shard.finished(radius))
            history = shard.radii[radius].history
            for run in history[logged[number] :]:
                if run.queries:
                    what = f"{run.name} on {run.inputs} inputs broke {run.broken} in {run.queries:,} queries"
                    _log.info("shard %d, radius %d: %s, since %s", number + 1, radius + 1, what, run.reason)
            logged[number] = len(history)
            if shard.finished(radius):
                on_done(radius, number)
    finally:
        store.flush()
