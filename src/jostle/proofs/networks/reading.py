"""Read a model as a `Network`, from complete records of its forward pass."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from jostle.errors import ModelError
from jostle.models.oracle import Oracle
from jostle.proofs.claims import NoProof
from jostle.proofs.networks.builder import RowNetwork
from jostle.proofs.networks.exits import exits_watched
from jostle.proofs.networks.layers import Affine, Dense, Network
from jostle.proofs.networks.recording import Recording
from jostle.proofs.networks.rehearsal import Belongings, Rehearsal, RehearsedMethods

CALLS_ON_THE_FIRST_ROW = 2  # These come on top of one call on all the rows.


def read_network(oracle: Oracle, rows: Tensor) -> Network:
    """Return the network that gives the model's class scores, or raise NoProof.

    Python may branch on the size of the batch, which no record shows. So the network is read for a row alone, and for
    the first and the last of the rows together, and must be the same each time.
    """
    if oracle.dtype not in (torch.float32, torch.float64):
        raise NoProof(f"the model takes {oracle.dtype}, whose rounding is too coarse")
    rehearsal = Rehearsal()
    _scores(oracle, rows[:1].to(oracle.dtype), RehearsedMethods(rehearsal), rehearsal)
    (alone,) = _recorded(oracle, rows[:1], rehearsal.belongings)
    for other in _recorded(oracle, rows, rehearsal.belongings):
        if other.normalised != alone.normalised or not other.network.computes_the_same_as(alone.network, rows.device):
            raise NoProof("its forward pass changes from call to call, or with the size of the batch")
    network = alone.network
    if network.width(len(network.layers)) == 1:
        if (oracle.state.reading.kind == "logits") == alone.normalised:
            raise NoProof("its single output is neither a logit nor the sigmoid of one")
        as_two = torch.tensor([[0], [1]], dtype=torch.float64, device=rows.device)
        network.add(Affine([(len(network.layers), Dense(as_two))], as_two.new_zeros(2)))
    return network


def _recorded(oracle: Oracle, rows: Tensor, belongings: Belongings) -> list[RowNetwork]:
    batch = rows.to(oracle.dtype, copy=True)
    recording = Recording(batch, sorted({0, len(batch) - 1}), belongings)
    return recording.networks(_scores(oracle, batch, exits_watched(recording), recording))


def _scores(oracle: Oracle, batch: Tensor, *watchers: AbstractContextManager[Any]) -> Tensor:
    try:
        with _uncompiled(), ExitStack() as stack:
            for watcher in watchers:
                stack.enter_context(watcher)
            parts = oracle.call(batch)
    except ModelError as error:
        raise NoProof(f"its forward pass cannot be followed: {error}") from error
    return oracle.reader.scores_in(parts)


@contextmanager
def _uncompiled() -> Iterator[None]:
    """Fused kernels would fill tensors unseen. Nothing is compiled unless the compiler has been imported."""
    with ExitStack() as stack:
        stack.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
