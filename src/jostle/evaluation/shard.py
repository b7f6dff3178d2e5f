"""The state of one group of inputs. It is all that a run needs to store, or to send to a worker."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

UNBROKEN = 2**31  # in `broken_at`


@dataclass
class Batch:
    """A shard's data."""

    number: int
    start: int  # of its first input, in the whole data
    x: Tensor
    y: Tensor | None
    targets: Tensor | None


@dataclass
class Shard:
    """Tensors are on the CPU, with a row for each input unless said otherwise.

    They are the ledger's, and:
        truth: The true class.
        correct: The chance that the clean input is classified correctly; 0 or 1 unless the model is random.
        right: The same for the best point, with a column for each radius.
        broken_at, broken_by, found_after: The radius, the attack and the queries that it took to fool the model.
        clean: The inputs that an attack broke, and no others.
    """

    tensors: dict[str, Tensor] = field(default_factory=dict)
    evidence: list[dict[str, Any]] = field(default_factory=list)  # for each radius that was begun
    done: list[str] = field(default_factory=list)  # stages
    model: dict[str, Any] = field(default_factory=dict)  # what its replies have shown: random, the kind of output...
    retried: int = 0  # rows that a served model was sent again

    def copy(self) -> "Shard":
        return copy.deepcopy(self)

    def finished(self, radius: int) -> bool:
        return f"{radius} end" in self.done

    @property
    def broken(self) -> Tensor:
        """The rows that an attack broke, as against those that were wrong from the start."""
        return ((self.tensors["broken_at"] >= 0) & (self.tensors["broken_at"] < UNBROKEN)).nonzero()[:, 0]


def shard_starts(count: int, values: int, device: torch.device) -> list[int]:
    """Shards of equal size: large enough to fill batches and show a pattern, small enough to lose little."""
    room, most = (2**21, 128) if device.type == "cpu" else (2**26, 1024)
    shards = math.ceil(count / min(most, max(16, room // values)))
    return [count * number // shards for number in range(shards + 1)]
