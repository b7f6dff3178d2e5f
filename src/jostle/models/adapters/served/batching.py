"""How rows are laid out in a request. Metadata does not say whether a shape's first axis counts inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.errors import InputError
from jostle.models.adapters.served.metadata import Metadata, Shape


@dataclass(frozen=True)
class Batching:
    row_shape: Shape | None
    fixed_rows: int | None = None
    has_batch_axis: bool = True

    def tensor(self, rows: NDArray[Any]) -> NDArray[Any]:
        """A fixed batch is filled up with its last row."""
        if not self.has_batch_axis:
            return np.asarray(rows[0])
        return rows[np.arange(self.fixed_rows).clip(max=len(rows) - 1)] if self.fixed_rows else rows


def declared_batching(metadata: Metadata) -> Batching | None:
    """None where only the data can tell."""
    shape = metadata.input.shape
    batched, single = _readings(shape)
    output_shapes = [output.shape for output in metadata.outputs if output.shape]
    leading_sizes = {output_shape[0] for output_shape in output_shapes}
    if not shape:
        return batched
    if shape[0] is None:
        adds_no_axis = metadata.max_batch_size == 0
        return single if adds_no_axis and leading_sizes and None not in leading_sizes else batched
    if len(shape) == 1:
        return single
    if shape[0] == 1 or any(len(output_shape) > 1 and output_shape[0] == shape[0] for output_shape in output_shapes):
        return batched
    return single if leading_sizes and not leading_sizes & {None, shape[0]} else None


def batching_for(declared: Shape, row_shape: tuple[int, ...]) -> Batching:
    for reading in _readings(declared):
        wanted = reading.row_shape or ()
        if len(wanted) == len(row_shape) and all(size in (None, given) for size, given in zip(wanted, row_shape)):
            return reading
    raise InputError(
        f"The model takes a tensor of shape {declared}, and the data's inputs have shape {row_shape}. "
        "Give each input that shape, with or without its first axis."
    )


def _readings(shape: Shape) -> tuple[Batching, Batching]:
    batched = Batching(shape[1:] or None, fixed_rows=shape[0] if shape else None)
    return batched, Batching(shape, fixed_rows=1, has_batch_axis=False)
