"""Points from another tool, brought to the layout and scale of the data."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import as_inputs, work_dtype
from jostle.data.source import Source
from jostle.domains.arrays.files import ARRAY_SUFFIXES, open_arrays
from jostle.errors import InputError


def fitted_candidates(points: Tensor, source: Source, byte_scale: bool = False) -> tuple[Tensor, ...]:
    """Return the sets of points in a tensor, which holds one set or several."""
    example = source.read(0, 1)
    shape = (source.count, *example.shape[1:])
    if points.dtype == torch.uint8 and example.is_floating_point() and not byte_scale:
        points = points / 255
    points = points.to(work_dtype(example.dtype))
    if points.shape[1:] == shape:
        return points.unbind()
    if points.ndim == len(shape) == 4 and points.shape != shape:  # A file has the channels last.
        points = points.permute(0, 3, 1, 2)
    if [size for size in points.shape if size != 1] != [size for size in shape if size != 1]:
        raise InputError(
            f"The candidates have shape {tuple(points.shape)}, and the data has {shape}. Give one point for each "
            "input, in the same order, with NaN where there is none."
        )
    return (points.reshape(shape),)


def read_candidates(given: Any) -> Tensor:
    if hasattr(given, "columns"):
        raise InputError(f"The candidates have the columns {list(given)[:20]}, and the data has none. Give an array.")
    if not isinstance(given, str | Path):
        return as_inputs(given).cpu()
    if not Path(given).is_file() or Path(given).suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(
            f"There is no array or table in {given}. Save the candidates as .npy or .npz, or a table's as .csv."
        )
    source = open_arrays(Path(given))
    return source.read(0, source.count)
