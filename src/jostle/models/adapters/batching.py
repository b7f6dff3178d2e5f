"""Feed a model that takes only one batch size, or has no batch axis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

DeclaredShape = Sequence[int | str | None]  # A name or None stands for an axis of any size.
Shape = tuple[int | None, ...]  # None stands for an axis of any size.


@dataclass(frozen=True)
class BatchLayout:
    row_shape: Shape  # This is the shape of one input.
    rows: int | None  # Each call takes this many rows, if the model fixes that.
    has_batch_axis: bool = True

    @staticmethod
    def batched(shape: DeclaredShape) -> "BatchLayout":
        sizes = known_sizes(shape) or (None,)
        return BatchLayout(sizes[1:], rows=sizes[0])

    @staticmethod
    def unbatched(shape: DeclaredShape) -> "BatchLayout":
        return BatchLayout(known_sizes(shape), rows=1, has_batch_axis=False)

    def part_of(self, batch: NDArray[Any], start: int) -> NDArray[Any]:
        """Return what one call takes, from row `start` on. A short batch is padded with copies of its last row."""
        if self.rows is None:
            return batch
        if not self.has_batch_axis:
            return batch[start, ...]
        return batch.take(range(start, start + self.rows), axis=0, mode="clip")

    def by_row(self, reply: NDArray[Any]) -> NDArray[Any]:
        """Give a batch axis to the reply for one input, if it lacks one."""
        lacks_axis = not self.has_batch_axis or (self.rows == 1 and reply.shape[:1] != (1,))
        return reply.reshape(1, -1) if lacks_axis else reply


def known_sizes(shape: DeclaredShape) -> Shape:
    return tuple(size if isinstance(size, int) and size > 0 else None for size in shape)


def fits(shape: tuple[int, ...], wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(size in (None, given) for given, size in zip(shape, wanted))


def in_fixed_batches(
    function: Callable[..., Any], rows: Tensor, least: int, most: int, extra: Mapping[str, Tensor]
) -> Any:
    """Call `function` on batches of `least` to `most` rows, and join its outputs. Short batches are padded."""
    pieces = zip(*(torch.split(values, most) for values in (rows, *extra.values())))
    calls = [[_padded(values, least) for values in piece] for piece in pieces]
    replies, structures = zip(*(tree_flatten(function(batch, **dict(zip(extra, rest)))) for batch, *rest in calls))
    sizes = [len(batch) for batch, *_ in calls]
    outputs = [_joined(parts, sizes, len(rows), one_at_a_time=most == 1) for parts in zip(*replies)]
    return tree_unflatten(outputs, structures[0])


def _padded(batch: Tensor, least: int) -> Tensor:
    padding = batch[-1:].expand(max(0, least - len(batch)), *batch.shape[1:])
    return torch.cat([batch, padding])


def _joined(parts: tuple[Any, ...], sizes: list[int], count: int, one_at_a_time: bool) -> Any:
    if not isinstance(parts[0], Tensor):
        return parts[0]
    if all(part.shape[:1] == (size,) for part, size in zip(parts, sizes)):
        return torch.cat(parts)[:count]
    if one_at_a_time:  # The graph squeezed its batch axis away.
        return torch.stack(parts)
    return parts[0]  # It has no row for each input, as with a loss.
