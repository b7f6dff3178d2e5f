"""Work out what the user's model and data are, and bring them together."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from jostle.api.problem import Problem, Question
from jostle.api.table_posing import is_frame, pose_table
from jostle.arrays import as_labels, as_targets, as_tensor
from jostle.data import array_files, images, tables
from jostle.data.class_names import class_indices
from jostle.data.datasets import open_dataset
from jostle.data.delimited import read_sheet
from jostle.data.source import Source, in_memory
from jostle.errors import InputError, ModelError
from jostle.models.borrowing import in_eval_mode
from jostle.models.card import Card, card_of
from jostle.models.fitting import fitted
from jostle.models.loading import as_model
from jostle.models.naming import named, with_names
from jostle.models.oracle import Oracle
from jostle.threat import Threat


def pose(model: Any, x: Any, y: Any, question: Question) -> Problem:
    if isinstance(x, str | Path) and not Path(x).exists():
        raise InputError(f"There is no file or folder {x}.")
    model = as_model(model)
    card = with_names(card_of(model), question.class_names)
    model, data = named(model, question.class_names), _open(x, card, question)
    y = array_files.read_labels(Path(y)) if isinstance(y, str | Path) else y
    problem = pose_table(model, data, question) if is_frame(data) else _pose_arrays(model, data, x, question)
    count, given = problem.source.count, problem.source.labels if y is None else y
    labels = None if given is None else as_labels("y", class_indices(given, card, "The label"), count)
    targets = question.target
    if targets is not None:
        targets = as_targets(class_indices(targets, card, "The target"), labels, count)
    notes = [problem.source.note, card_of(problem.model).note]
    notes += ["No labels were given, so the model's own predictions serve as the truth."] * (labels is None)
    names = card.names or tuple(map(str, card.classes))
    known = {"class_names": names, "class_values": card.classes, "notes": list(filter(None, notes))}
    return replace(problem, labels=labels, targets=targets, **known)  # type: ignore[arg-type]


def _open(x: Any, card: Card, question: Question) -> Any:
    """A source, or a data frame."""
    if isinstance(x, Dataset | DataLoader):
        return open_dataset(x)
    if not isinstance(x, str | Path):
        return x if is_frame(x) else in_memory(x)
    path, suffix = Path(x), Path(x).suffix.lower()
    if path.is_dir():
        return images.open_folder(path, card, question.label)
    if suffix in array_files.SUFFIXES:
        return array_files.open_arrays(path)
    if suffix not in tables.SUFFIXES:
        kinds = ", ".join(array_files.SUFFIXES + tables.SUFFIXES)
        raise InputError(f"{path} is of no kind that jostle reads. Give a folder of images, or one of: {kinds}.")
    if suffix == ".parquet":
        return tables.read_table(path)
    sheet = read_sheet(path)
    if question.features is None and not card.columns and images.file_column(sheet) is not None:
        return images.open_listed(sheet, card, question.label)
    return tables.from_sheet(sheet)


def _pose_arrays(model: Any, source: Source, x: Any, question: Question) -> Problem:
    if question.features is not None or any(isinstance(eps, str) for eps in question.radii):
        raise InputError(
            "features, and eps as text such as '10%', are for tables. For this data, give eps as a number."
        )
    if any(eps is None for eps in question.radii):
        raise InputError("eps is missing. Say how far an input may move, as in eps=8/255.")
    card, stored = card_of(model), isinstance(x, str | Path)
    wide = isinstance(question.bounds, Sequence) and float(as_tensor("bounds", question.bounds[-1]).max()) > 1
    if not source.count and stored:
        raise InputError(f"{x} holds no inputs.")
    if source.read(0, 1).dtype == torch.uint8 and (stored or card.resize):
        note = "" if wide else "The 8-bit values were divided by 255, and eps is on that scale."
        source = source.mapped(lambda values: values / (1 if wide else 255), levels=256, note=note)
    elif source.names and wide:
        source = source.mapped(lambda values: (values * 255).round())
    if stored and not card.arrays:
        source = _laid_out(model, source)
    example = source.read(0, 1)
    levels = question.levels or source.levels or (256 if card.takes_bytes else None)
    if card.arrays:
        model = fitted(model, tuple(example.shape[1:]), example.dtype, wide)
    shape = (source.count, *example.shape[1:])
    threats = tuple(
        Threat.of(
            shape,
            example.dtype,
            eps,
            question.norm,
            question.bounds,
            question.mask,
            question.mean,
            question.std,
            levels,
        )
        for eps in question.radii
    )
    radii = [float(threat.eps.max()) if threat.eps.numel() else 0.0 for threat in threats]
    names = ["up to " * (threat.eps.numel() > 1) + _spelt(eps) for threat, eps in zip(threats, radii)]
    return Problem(model, source, threats, radii, names, wide=wide)


def _spelt(eps: float) -> str:
    levels = round(eps * 255, 4) if math.isfinite(eps) else 0.5
    return f"{levels:g}/255" if levels % 1 == 0 and round(eps, 3) != eps else f"{eps:.4g}"


def _laid_out(model: Any, source: Source) -> Source:
    """Files often hold pictures without a channel axis, or with it last. If the model refuses that, it goes first."""
    example = source.read(0, 1)
    picture = images.as_picture(example[0])
    if picture is None or picture.shape == example.shape[1:] or not callable(model):
        return source

    def first(values: Tensor) -> Tensor:
        return values[:, None] if values.ndim == 3 else values.permute(0, 3, 1, 2).contiguous()

    try:
        with in_eval_mode(model), torch.no_grad():
            oracle = Oracle(model, example)
            oracle.outputs(example.to(oracle.device))
    except (ModelError, InputError):
        return source.mapped(first, note=f"{source.note} The channel axis was put first, for the model.".strip())
    return source
