"""Whether the first axis of an ONNX file's input counts inputs. The file does not say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

DeclaredShape = Sequence[int | str | None]  # a name or None stands for an axis of any size
Run = Callable[[NDArray[Any]], NDArray[Any] | None]  # gives None if the graph cannot be run on that tensor

_ANY_SIZE = 32  # tried for an axis of any size, and enough for the usual five halvings of a picture


@dataclass(frozen=True)
class Layout:
    row_shape: tuple[int | None, ...]  # of one input, with None for an axis of any size
    rows: int | None  # in each call, if the file fixes that
    has_batch_axis: bool = True

    @staticmethod
    def batched(shape: DeclaredShape) -> "Layout":
        sizes = _sizes(shape) or (None,)
        return Layout(sizes[1:], rows=sizes[0])

    @staticmethod
    def unbatched(shape: DeclaredShape) -> "Layout":
        return Layout(_sizes(shape), rows=1, has_batch_axis=False)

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


def layout_of(input_shape: DeclaredShape, output_shape: DeclaredShape, run: Run) -> Layout:
    """The declared shapes decide where they can. Outputs are often declared wrongly, so doubts are put to the graph."""
    batched = Layout.batched(input_shape)
    if not input_shape or batched.rows == 1:
        return batched
    rows_out, *width_out = _sizes(output_shape) or (None,)
    one_input = _with_a_later_batch_of_one(input_shape, output_shape)
    sizes_agree = rows_out == batched.rows and one_input == list(input_shape)
    could_be_classes = rows_out is not None and width_out in ([], [1])
    if sizes_agree and not could_be_classes:
        return batched

    first, *others = _sizes(one_input)
    noise = np.random.default_rng(0).random([first or 2, *(size or _ANY_SIZE for size in others)])
    reply = run(noise)
    if reply is None:
        return Layout.unbatched(one_input) if first and rows_out not in (None, first) else batched
    if reply.shape[:1] != noise.shape[:1]:
        return Layout.unbatched(one_input)
    if first is None:  # two rows out may be two classes
        longer = run(np.concatenate([noise, noise]))
        return batched if longer is None or longer.shape[:1] != (2,) else Layout.unbatched(one_input)
    return batched if _rows_move_together(noise, reply, run) else Layout.unbatched(one_input)


def _with_a_later_batch_of_one(input_shape: DeclaredShape, output_shape: DeclaredShape) -> DeclaredShape:
    """Recurrent layers take time first and the batch second, which the name of the output's first axis shows."""
    name = output_shape[0] if output_shape else None
    is_later = isinstance(name, str) and name != input_shape[0]
    return [1 if is_later and size == name else size for size in input_shape]


def _rows_move_together(noise: NDArray[Any], reply: NDArray[Any], run: Run) -> bool:
    """Return true if moving the input's rows moves the output's alike, as it does only along a batch axis."""
    repeated, moved = run(noise), run(np.roll(noise, 1, axis=0))
    if repeated is None or moved is None or reply.dtype.kind != "f":
        return True
    randomness = np.abs(repeated - reply).max()
    mismatch = np.abs(moved - np.roll(reply, 1, axis=0)).max()
    return not mismatch > 0.05 * np.ptp(reply) + 1e-5 * np.abs(reply).max() + 4 * randomness


def _sizes(shape: DeclaredShape) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) and size > 0 else None for size in shape)
