"""Feed a graph that was exported for one batch size."""

from collections.abc import Callable

import torch
from torch import Tensor


def in_fixed_batches(function: Callable[[Tensor], Tensor], rows: Tensor, least: int, most: int) -> Tensor:
    """A batch that is too small is padded with copies of its last row."""
    replies = []
    for batch in rows.split(most):
        padding = batch[-1:].expand(max(0, least - len(batch)), *batch.shape[1:])
        replies.append(function(torch.cat([batch, padding]))[: len(batch)])
    return torch.cat(replies)
