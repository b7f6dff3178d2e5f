"""Work out whether the first axis of an ONNX file's input is a batch axis. The file does not say."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.models.adapters.batching import BatchLayout, DeclaredShape, known_sizes

Run = Callable[[NDArray[Any]], NDArray[Any] | None]  # It returns None if the graph cannot be run on that tensor.

_ANY_SIZE = 32  # An axis of any size is tried with this, which is enough for five halvings of a picture.


def layout_of(input_shape: DeclaredShape, output_shape: DeclaredShape, run: Run) -> BatchLayout:
    """Go by the declared shapes where they agree. Outputs are often declared wrongly, so otherwise run the graph."""
    batched = BatchLayout.batched(input_shape)
    if not input_shape or batched.rows == 1:
        return batched
    rows_out, *width_out = known_sizes(output_shape) or (None,)
    one_input = _with_a_later_batch_of_one(input_shape, output_shape)
    sizes_agree = rows_out == batched.rows and one_input == list(input_shape)
    could_be_classes = rows_out is not None and width_out in ([], [1])
    if sizes_agree and not could_be_classes:
        return batched

    first, *others = known_sizes(one_input)
    noise = np.random.default_rng(0).random([first or 2, *(size or _ANY_SIZE for size in others)])
    reply = run(noise)
    if reply is None:
        return BatchLayout.unbatched(one_input) if first and rows_out not in (None, first) else batched
    if reply.shape[:1] != noise.shape[:1]:
        return BatchLayout.unbatched(one_input)
    if first is None:  # Two rows of output may be two classes.
        longer = run(np.concatenate([noise, noise]))
        return batched if longer is None or longer.shape[:1] != (2,) else BatchLayout.unbatched(one_input)
    return batched if _rows_move_together(noise, reply, run) else BatchLayout.unbatched(one_input)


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
