"""Take shards through the schedule, on this machine."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from jostle.evaluation.bench import Bench, recall
from jostle.evaluation.opening import open_shard
from jostle.evaluation.plan import Plan
from jostle.evaluation.schedule import stages
from jostle.evaluation.shard import Batch, Shard
from jostle.models.borrowing import borrowed
from jostle.models.card import unwrapped
from jostle.models.oracle import Oracle
from jostle.models.served.endpoint import Endpoint
from jostle.models.surrogates import Surrogates
from jostle.streams import digest


@dataclass
class Job:
    batch: Batch
    shard: Shard | None  # its state so far
    radius: int
    forced: set[str]


class Worker:
    def __init__(self, model: Any, surrogates: Any, plan: Plan) -> None:
        self.model, self._surrogate_models, self._plan = model, surrogates, plan
        self._oracle: Oracle | None = None
        self.on_queries: Callable[[str, int], None] = lambda stage, count: None

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[int, Shard]]:
        """Each shard's number and state, after every stage."""
        for job in jobs:
            for shard in self.advance(job):
                yield job.batch.number, shard

    def oracle(self, batch: Batch) -> Oracle:
        if self._oracle is None:
            self._oracle = Oracle(self.model, batch.x, self._plan.options)
            self._surrogates = Surrogates(self._surrogate_models, batch.x, self._oracle)
        return self._oracle

    def advance(self, job: Job) -> Iterator[Shard]:
        oracle, radius = self.oracle(job.batch), job.radius
        x = job.batch.x.to(oracle.device)
        if job.shard is None:
            retried = self._retried()
            shard = self._borrowed(job, "opening", lambda: open_shard(oracle, self._plan, job.batch, x))
            shard.retried = self._retried() - retried
            yield shard.copy()
        else:
            shard = job.shard.copy()
        recall(oracle, shard)
        if len(shard.evidence) == radius:  # what the opening saw holds at every radius
            shard.evidence.append(
                {k: v for k, v in shard.evidence[0].items() if k in ("drift", "batch effect", "preprocessing")}
            )
        if shard.finished(radius):
            shard.done.remove(f"{radius} end")
        bench = Bench(oracle, self._surrogates, self._plan, shard, x, radius)
        bench.evidence["output"] = oracle.reader.kind
        for name, work in stages(bench, job.forced):
            bench.stage = f"{radius} {name}"
            if bench.stage in shard.done:
                continue
            shard.done.append(bench.stage)
            if len(bench.survivors) or name in ("boundary probe", "end"):
                retried = self._retried()
                bench.on_queries = lambda count, name=name: self.on_queries(name, count)  # type: ignore[misc]
                self._borrowed(job, bench.stage, partial(work, bench))
                self._borrowed(job, f"{bench.stage} check", bench.check_steady)
                shard.retried += self._retried() - retried
                bench.settle()
                yield shard.copy()

    def _retried(self) -> int:
        served = unwrapped(self.model)
        return served.retried if isinstance(served, Endpoint) else 0

    def _borrowed(self, job: Job, stage: str, work: Callable[[], Any]) -> Any:
        """A random model's draws depend on the shard and the stage, so a resumed run sees the same ones."""
        seed, device = digest(self._plan.seed, job.batch.start, stage), self.oracle(job.batch).device
        with borrowed(self.model, self._surrogates.models, self._plan.options.keep_mode, seed, device):
            return work()
