"""Take the data to the model's device a block at a time, so that memory does not follow the data."""

from collections.abc import Iterator

import torch
from torch import Tensor

from jostle.engine.ledger import Ledger
from jostle.models.oracle import Oracle
from jostle.threat import Threat

_BLOCK_VALUES = {"cpu": 2**23, "cuda": 2**26}


def blocks(
    oracle: Oracle, threat: Threat, x: Tensor, labels: Tensor | None, targeted: bool, budget: int
) -> Iterator[tuple[slice, Ledger]]:
    room = _BLOCK_VALUES.get(oracle.device.type, _BLOCK_VALUES["cuda"])
    size = min(max(room // x.shape[1:].numel(), 1), 8192)
    for start in range(0, len(x), size):
        block = slice(start, min(start + size, len(x)))
        index, own = torch.arange(block.start, block.stop), None if labels is None else labels[block]
        ledger = Ledger.open(oracle, threat, x[block].to(oracle.device), index, own, targeted, budget)
        if not start:
            ledger.require_usable()
        yield block, ledger
