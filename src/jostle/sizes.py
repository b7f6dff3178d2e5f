"""How much is worked on at once, for each kind of device."""

import math
from dataclasses import dataclass

import torch

_FEWEST_IN_A_SHARD = 16  # Fewer would show no pattern.
_MOST_IN_A_BLOCK = 8192


@dataclass(frozen=True)
class Sizes:
    """Values are the numbers in inputs, counted over all of them."""

    batch_values: int  # One model call takes at most so many values.
    cohort_values: int  # The inputs that take an attack's steps together hold so many.
    block_values: int  # A single attack keeps so many on the device at once.
    shard_values: int  # This is the same for an evaluation, whose shards are stored as they go.
    shard_inputs: int
    module_shard_inputs: (
        int  # A module's queries are cheap to repeat, so its shards may be larger and fill its batches.
    )


# On a CPU, work that fits the cache was measured to be the fastest. Those for a GPU are estimates.
_CPU = Sizes(
    batch_values=2**18,
    cohort_values=2**20,
    block_values=2**23,
    shard_values=2**21,
    shard_inputs=128,
    module_shard_inputs=256,
)
_GPU = Sizes(
    batch_values=2**25,
    cohort_values=2**25,
    block_values=2**26,
    shard_values=2**26,
    shard_inputs=1024,
    module_shard_inputs=1024,
)


def sizes_for(device: torch.device) -> Sizes:
    return _CPU if device.type == "cpu" else _GPU


def shard_starts(model: object, count: int, values: int, device: torch.device) -> list[int]:
    """Split the inputs evenly, into shards that fill batches and show a pattern, but of which little can be lost."""
    sizes = sizes_for(device)
    most = sizes.module_shard_inputs if isinstance(model, torch.nn.Module) else sizes.shard_inputs
    inputs = min(most, max(_FEWEST_IN_A_SHARD, sizes.shard_values // values))
    shards = math.ceil(count / inputs)
    return [count * number // shards for number in range(shards + 1)]


def block_starts(count: int, values: int, device: torch.device) -> list[int]:
    inputs = min(max(sizes_for(device).block_values // values, 1), _MOST_IN_A_BLOCK)
    return [*range(0, count, inputs), count]
