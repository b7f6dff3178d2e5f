"""Spread shards over a Ray cluster that the user already runs."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from jostle.errors import InputError, ModelError
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Shard
from jostle.evaluation.stage import Strategy
from jostle.extras import require
from jostle.models.adapters.served.endpoint import Endpoint
from jostle.models.card import unwrapped
from jostle.models.ledger import Ledger
from jostle.models.loading import FILE_MODULES
from jostle.runs.cluster_actor import Actor, ActorReply, Setup
from jostle.runs.worker import Job
from jostle.sizes import shard_starts

_RETRIES = 2
_LOOK_EVERY = 5.0  # The nodes are looked at after so many seconds.
_LONGEST_START = 600.0  # Workers get so many seconds to start.


@contextmanager
def connect(address: str | bool) -> Iterator["Cluster"]:
    """Connect to a cluster. An address of `True` means the connection that is already made."""
    ray = require("ray", "ray")
    connecting = not ray.is_initialized()
    cluster = None
    try:
        if not connecting and address is not True and address not in ("auto", ray.get_runtime_context().gcs_address):
            raise InputError("Ray is connected already, and not to that address. Pass ray=True to use that connection.")
        if connecting:
            _join(ray, address)
        cluster = Cluster(ray)
        yield cluster
    finally:
        if cluster is not None:
            cluster.stop()
        if connecting:
            ray.shutdown()


def _join(ray: Any, address: str | bool) -> None:
    target = address.strip() if isinstance(address, str) else ""
    if target == "auto":
        target = os.environ.get("RAY_ADDRESS", "").strip() or target
    # Ray hands any scheme but its own to a plug-in, which may start a cluster.
    foreign = "://" in target and not target.startswith("ray://")
    if target.lower() in ("", "local") or foreign:
        raise InputError(
            "jostle never starts a Ray cluster. Start one with `ray start --head`, and give its address as host:port, "
            "here or, for 'auto', in RAY_ADDRESS."
        )
    try:
        ray.init(address=target, log_to_driver=False, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {target}: {error}") from error


def _compact(job: Job) -> Job:
    """A view would be sent with all the data that it is a view of."""
    tensors: dict[str, Any] = {
        name: value.clone() for name, value in vars(job.batch).items() if isinstance(value, torch.Tensor)
    }
    return replace(job, batch=replace(job.batch, **tensors))


class Cluster:
    """A cluster has one actor for each free GPU, or for each free CPU where there are none."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        free = ray.available_resources()
        self._resource = "GPU" if free.get("GPU", 0) >= 1 else "CPU"
        self._places = int(free.get(self._resource, 0))
        if not self._places:
            raise InputError("The Ray cluster has no free CPUs or GPUs. Add a worker node, or wait.")
        self._actors: list[Any] = []
        self._nodes: dict[Any, str] = {}  # Each actor last answered from this node.
        self._setup: list[Any] = []  # In a list, a reference is sent as it is, and is not fetched for every job.
        self._ledger = Ledger(None)
        self._caps: dict[int, int] = {}  # Under a cap, this holds the rows that each shard has left.

    def shard_starts(self, model: Any, count: int, values: int) -> list[int]:
        """Size the shards for the workers' device, whatever the driver's is."""
        on_cpus = shard_starts(model, count, values, torch.device("cpu"))
        if self._resource == "CPU" or not isinstance(model, nn.Module):
            return on_cpus
        fewest = len(shard_starts(model, count, values, torch.device("cuda"))) - 1
        shards = max(fewest, min(self._places, len(on_cpus) - 1))  # Smaller shards are better than idle GPUs.
        return [count * number // shards for number in range(shards + 1)]

    def start(
        self,
        model: Any,
        surrogates: list[Any],
        plan: Plan,
        build_strategy: Callable[[], Strategy],
        starts: list[int],
        ledger: Ledger,
    ) -> None:
        """Every actor loads the model now, so that one that cannot is found before any query is spent."""
        self._ledger = ledger
        if (left := ledger.left) is not None:  # Workers cannot share one count, so each shard gets its inputs' part.
            sizes = [stop - start for start, stop in pairwise(starts)]
            self._caps = {number: left * size // starts[-1] for number, size in enumerate(sizes)}
        count, gpu = min(self._places, len(starts) - 1), self._resource == "GPU"
        served = [part for part in map(unwrapped, (model, *surrogates)) if isinstance(part, Endpoint)]
        setup = Setup(
            pickled=self._pickled((model, surrogates, plan, build_strategy)),
            workers=count,
            gpu=gpu,
            needs_token=any(endpoint.has_token for endpoint in served),
        )
        self._setup = [self._ray.put(setup)]
        # Nobody knows what a lost worker had spent, so under a cap its job is not begun again.
        retries = _RETRIES if ledger.cap is None else 0
        # An actor that wanted a CPU beside its GPU could wait for ever on a node whose CPUs are taken.
        actor_class = self._ray.remote(
            num_cpus=int(not gpu), num_gpus=int(gpu), max_restarts=retries, max_task_retries=retries
        )(Actor)
        self._actors = [actor_class.remote() for _ in range(count)]
        busy = {actor.load.remote(self._setup): actor for actor in self._actors}
        deadline = time.monotonic() + _LONGEST_START
        while busy:
            _, reply = self._next_reply(busy, deadline)
            if reply.failure is not None:
                raise reply.failure

    def stop(self) -> None:
        for actor in self._actors:
            self._ray.kill(actor)

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[int, Shard]]:
        """Give each actor one shard at a time, so that the driver's memory does not follow the data."""
        idle, busy, waiting = list(self._actors), {}, iter(jobs)
        shard_of: dict[Any, int] = {}
        while True:
            while idle and (job := next(waiting, None)) is not None:
                actor = idle.pop()
                shard_of[actor] = job.batch.number
                busy[actor.finish.remote(_compact(job), self._setup, self._caps.get(job.batch.number))] = actor
            if not busy:
                return
            actor, reply = self._next_reply(busy)
            idle.append(actor)
            self._ledger.charge(called=reply.spent, sent=reply.spent)
            if self._caps:
                self._caps[shard_of[actor]] -= reply.spent
            if reply.progress is not None:
                yield reply.progress
            if reply.failure is not None:
                raise reply.failure

    def _pickled(self, parts: object) -> bytes:
        for name in FILE_MODULES:  # Workers cannot import the user's file.
            self._ray.cloudpickle.register_pickle_by_value(sys.modules[name])
        try:
            return bytes(self._ray.cloudpickle.dumps(parts))
        except Exception as error:  # An object refuses with whatever error it likes.
            raise InputError(
                f"The model cannot be pickled, so it cannot be sent to Ray's workers: {error}\n"
                "Save the eager module with torch.export and give the .pt2 file, or run without Ray."
            ) from error

    def _next_reply(self, busy: dict[Any, Any], deadline: float = math.inf) -> tuple[Any, ActorReply]:
        """Wait for the first actor that answers, and take it out of `busy`."""
        try:
            while not (ready := self._ray.wait(list(busy), timeout=_LOOK_EVERY)[0]):
                self._require_nodes()
                if time.monotonic() > deadline:
                    raise ModelError(
                        f"Ray's workers did not start within {_LONGEST_START:.0f} s. See `ray status`, and run again."
                    )
            reply: ActorReply = self._ray.get(ready[0])
        except (self._ray.exceptions.RayError, ConnectionError) as error:
            raise ModelError(f"A Ray worker failed, and retries did not help: {error}") from error
        actor = busy.pop(ready[0])
        self._nodes[actor] = reply.node
        return actor, reply

    def _require_nodes(self) -> None:
        """Ray waits without end for room to restart the actors of a lost node."""
        alive = [node for node in self._ray.nodes() if node["Alive"]]
        room = sum(node["Resources"].get(self._resource, 0) for node in alive)
        lost = set(self._nodes.values()) - {node["NodeID"] for node in alive}
        if lost or room < len(self._actors):
            raise ModelError("A node of the Ray cluster was lost. Run again on the nodes that are left.")
