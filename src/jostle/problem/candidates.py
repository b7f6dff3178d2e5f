"""Points from another tool, brought to the layout and scale of the data."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import as_inputs, work_dtype
from jostle.data import array_files, tables
from jostle.data.known_columns import conformed, known_by_name
from jostle.errors import InputError
from jostle.models.card import card_of
from jostle.problem.problem import Problem
from jostle.problem.tables import is_frame


def as_candidates(given: Any, problem: Problem) -> Tensor:
    """(inputs, count, ...), from one set with a point for each input, or from a list of such sets."""
    sets = given if isinstance(given, list | tuple) else [given]
    if not sets:
        raise InputError("candidates is an empty list. Leave it out.")
    example = problem.source.read(0, 1)
    shape = (problem.source.count, *example.shape[1:])
    return torch.stack([part for one in sets for part in _fitted(_read(one, problem), shape, example, problem)], 1)


def _read(given: Any, problem: Problem) -> Tensor:
    if isinstance(given, str | Path):
        path = Path(given)
        if not path.is_file() or path.suffix.lower() not in array_files.SUFFIXES + tables.SUFFIXES:
            raise InputError(f"There is no array or table in {path}. Save the candidates as .npy, .npz or .csv.")
        if path.suffix.lower() in array_files.SUFFIXES:
            source = array_files.open_arrays(path)
            return source.read(0, source.count)
        given = tables.read_table(path, card_of(problem.model), None)
    if not is_frame(given):
        return as_inputs(given).cpu()
    names = [] if problem.table is None else [column.name for column in problem.table.columns]
    frame = given.rename(columns=str)
    if problem.table is None or not set(names) <= set(frame):
        raise InputError(f"The candidates have the columns {list(frame)[:20]}, and the data has {names[:20]}.")
    known = known_by_name(card_of(problem.model), names)
    frame = frame.assign(**{name: conformed(name, frame[name], known[name]) for name in names})
    return torch.from_numpy(problem.table.encode(frame))


def _fitted(points: Tensor, shape: tuple[int, ...], example: Tensor, problem: Problem) -> tuple[Tensor, ...]:
    if points.dtype == torch.uint8 and example.is_floating_point() and not problem.byte_scale:
        points = points / 255
    points = points.to(work_dtype(example.dtype))
    if points.shape[1:] == shape:
        return points.unbind()
    if points.ndim == len(shape) == 4 and points.shape != shape:  # as in a file, with the channels last
        points = points.permute(0, 3, 1, 2)
    if [size for size in points.shape if size != 1] != [size for size in shape if size != 1]:
        raise InputError(
            f"The candidates have shape {tuple(points.shape)}, and the data has {shape}. Give one point for each "
            "input, in the same order, with NaN where there is none."
        )
    return (points.reshape(shape),)
