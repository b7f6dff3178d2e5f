"""Spread shards over a Ray cluster that the user already runs."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from jostle.errors import InputError, ModelError
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Shard
from jostle.evaluation.worker import Job, Worker
from jostle.extras import require
from jostle.models.card import unwrapped
from jostle.models.loading import FILE_MODULES
from jostle.models.served.endpoint import Endpoint

_RETRIES = 2


def _build_worker(model: Any, surrogates: Any, plan: Plan, workers: int, gpu: bool) -> Worker:
    for part in (model, *(surrogates or ())):
        if gpu and isinstance(part, nn.Module):
            part.cuda()
    if not gpu:
        torch.set_num_threads(1)
    if isinstance(served := unwrapped(model), Endpoint):
        served.share_rate(workers)
    return Worker(model, surrogates, plan)


class _Actor:
    """The model comes with the first job: Ray cannot promise a restarted actor its constructor's large arguments."""

    _worker: Worker | None = None

    def finish(self, job: Job, setup: list[Any]) -> tuple[int, Shard | None, Exception | None]:
        """The work done before a model's failure goes back too."""
        if self._worker is None:
            self._worker = _build_worker(*require("ray", "ray").get(setup[0]))
        latest: deque[Shard | None] = deque([None], maxlen=1)
        try:
            latest.extend(self._worker.advance(job))
        except (InputError, ModelError) as error:
            return job.batch.number, latest[0], type(error)(str(error))
        return job.batch.number, latest[0], None


class Cluster:
    def __init__(self, ray: Any, actors: list[Any], setup: Any) -> None:
        self._ray, self._actors = ray, actors
        self._setup = [setup]  # in a list, a reference is sent as it is, and is not fetched for every job

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[int, Shard]]:
        """One shard for each actor at a time, so the driver's memory does not follow the data."""
        idle, busy, waiting = list(self._actors), {}, iter(jobs)
        while True:
            while idle and (job := next(waiting, None)) is not None:
                actor = idle.pop()
                busy[actor.finish.remote(job, self._setup)] = actor
            if not busy:
                return
            (ready,), _ = self._ray.wait(list(busy))
            idle.append(busy.pop(ready))
            try:
                number, shard, failure = self._ray.get(ready)
            except self._ray.exceptions.RayError as error:
                raise ModelError(f"A Ray worker failed, and retries did not help: {error}") from error
            if shard is not None:
                yield number, shard
            if failure is not None:
                raise failure


@contextmanager
def cluster(address: str | bool, model: Any, surrogates: Any, plan: Plan, shards: int) -> Iterator[Cluster]:
    """One actor for each GPU, or for each CPU where there are none. `True` means the connection already made."""
    ray = require("ray", "ray")
    connecting = not ray.is_initialized()
    if connecting and (not isinstance(address, str) or address.strip().lower() in ("", "local")):
        raise InputError("jostle never starts a Ray cluster. Start one with `ray start --head`, and give its address.")
    actors: list[Any] = []
    try:
        if connecting:
            try:
                ray.init(address=address, log_to_driver=False, logging_level="error")
            except (ConnectionError, ValueError) as error:
                raise InputError(f"No Ray cluster answers at {address}: {error}") from error
        for name in FILE_MODULES:  # workers cannot import the user's file
            ray.cloudpickle.register_pickle_by_value(sys.modules[name])
        resources = ray.available_resources()
        gpus = int(resources.get("GPU", 0))
        count = min(gpus or int(resources.get("CPU", 0)), shards)
        if not count:
            raise InputError("The Ray cluster has no free CPUs or GPUs. Add a worker node, or wait.")
        options = {"num_cpus": 1, "num_gpus": int(gpus > 0), "max_restarts": _RETRIES, "max_task_retries": _RETRIES}
        try:
            setup = ray.put((model, surrogates, plan, count, gpus > 0))
        except TypeError as error:
            raise InputError(f"The model cannot be pickled, so it cannot be sent to Ray's workers: {error}") from error
        actor = ray.remote(**options)(_Actor)
        actors += [actor.remote() for _ in range(count)]
        yield Cluster(ray, actors, setup)
    finally:
        for running in actors:
            ray.kill(running)
        if connecting:
            ray.shutdown()
