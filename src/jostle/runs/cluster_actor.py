"""What runs on each of a Ray cluster's workers."""

import pickle
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from jostle.errors import InputError, ModelError
from jostle.evaluation.shard import Shard
from jostle.extras import require
from jostle.models.adapters.served.address import TOKEN_VARIABLE
from jostle.models.adapters.served.credentials import read_token
from jostle.models.adapters.served.endpoint import Endpoint
from jostle.models.card import unwrapped
from jostle.models.ledger import CapReached, Ledger
from jostle.runs.worker import Job, Worker


@dataclass(frozen=True)
class Setup:
    pickled: bytes  # This holds the model, its surrogates, the plan, and what builds the strategy.
    workers: int
    gpu: bool
    needs_token: bool  # The token itself is never sent, since Ray's traffic is not encrypted and may spill to disk.


@dataclass(frozen=True)
class ActorReply:
    node: str
    progress: tuple[int, Shard] | None = None  # These are a shard's number and its state.
    failure: BaseException | None = None
    spent: int = 0  # It spent so many rows.


class Actor:
    """The setup comes with every call: Ray cannot promise a restarted actor its constructor's large arguments."""

    _worker: Worker | None = None

    def load(self, setup: list[Any]) -> ActorReply:
        try:
            self._loaded(setup)
        except (InputError, ModelError) as error:
            return _reply(failure=error)
        return _reply()

    def finish(self, job: Job, setup: list[Any], cap: int | None) -> ActorReply:
        """Spend at most `cap` rows on the job. The work done before a failure goes back too."""
        progress, ledger = None, Ledger(cap)
        with ledger.in_force():
            try:
                for shard in self._loaded(setup).advance(job):
                    progress = job.batch.number, shard.copy_to("cpu")
            except (InputError, ModelError, CapReached) as error:
                return _reply(progress, error, ledger.spent)
        return _reply(progress, spent=ledger.spent)

    def _loaded(self, setup: list[Any]) -> Worker:
        if self._worker is None:
            self._worker = _build_worker(require("ray", "ray").get(setup[0]))
        return self._worker


def _reply(
    progress: tuple[int, Shard] | None = None, failure: BaseException | None = None, spent: int = 0
) -> ActorReply:
    node = require("ray", "ray").get_runtime_context().get_node_id()
    return ActorReply(node, progress, failure and type(failure)(str(failure)), spent)  # Its cause may not be picklable.


def _build_worker(setup: Setup) -> Worker:
    if setup.needs_token and not read_token():
        raise InputError(
            f"A Ray worker has no {TOKEN_VARIABLE}, and jostle does not send it over the cluster. "
            "Set it on every node before `ray start`."
        )
    try:
        model, surrogates, plan, build_strategy = pickle.loads(setup.pickled)
    except Exception as error:
        raise InputError(
            f"A Ray worker could not load the model: {type(error).__name__}: {error}\n"
            "Every node needs the libraries, files and access that the model needs here."
        ) from error
    for part in (model, *surrogates):
        if setup.gpu and isinstance(part, nn.Module):
            part.cuda()
    if not setup.gpu:
        torch.set_num_threads(1)
    if isinstance(served := unwrapped(model), Endpoint):
        served.share_rate(setup.workers)
    return Worker(model, surrogates, plan, build_strategy())
