"""Bring a table, its constraints and a model together."""

from dataclasses import replace
from typing import Any

import torch

from jostle.api.problem import Problem, Question
from jostle.data.delimited import find
from jostle.data.features import read_features, share
from jostle.data.source import in_memory
from jostle.data.table_codec import TableCodec
from jostle.data.table_model import TableModel
from jostle.data.table_threat import table_threat
from jostle.errors import InputError
from jostle.models.card import card_of


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def split_label(frame: Any, label: str | None) -> tuple[Any, Any]:
    """The table without its label column, and that column."""
    frame = frame.rename(columns=str)
    if not len(frame) or frame.columns.has_duplicates:
        raise InputError("The table has no rows, or two columns of the same name.")
    if label is None:
        return frame, None
    if (column := find(label, list(frame))) is None:
        raise InputError(f"The table has no column {label!r}. Its columns are: {', '.join(list(frame)[:30])}.")
    if (empty := frame[column].isna()).any():
        raise InputError(
            f"Column {column!r} has no label in row {int(empty.argmax()) + 1}. Fill it in, or drop the row."
        )
    return frame.drop(columns=column), frame[column]


def pose_table(model: Any, frame: Any, question: Question) -> Problem:
    unused = [name for name in ("bounds", "mask", "mean", "std", "levels") if getattr(question, name) is not None]
    if unused or str(question.norm).lower() != "linf":
        raise InputError(f"{(*unused, 'norm')[0]} does not apply to a table. Set each column's limits in its features.")
    every = list(map(str, frame))
    frame, labels = split_label(frame, question.label)
    if wanted := card_of(model).columns:
        found = {name: find(name, list(frame)) for name in wanted}
        if missing := [name for name, column in found.items() if column is None]:
            raise InputError(
                f"The model takes the columns {missing[:10]}, which the table lacks. It has: {every[:30]}."
            )
        frame = frame[list(found.values())].set_axis(list(wanted), axis=1)
    features = read_features(question.features, list(frame), every)
    codec = TableCodec.of(frame, features)
    matrix = codec.encode(frame)
    if not all(eps is None or isinstance(eps, str | int | float) for eps in question.radii):
        raise InputError(
            "For a table, eps is one number, or a share such as '10%'. Give each column's own in features=."
        )
    threats = tuple(table_threat(frame, torch.from_numpy(matrix), codec, features, eps) for eps in question.radii)
    radii = [1.0 if eps is None else float(share(eps) or 0) if isinstance(eps, str) else eps for eps in question.radii]
    names = [
        "set for each column" if eps is None else f"{eps}{' of the range' * isinstance(eps, str)}"
        for eps in question.radii
    ]
    source = replace(in_memory(matrix), labels=labels)
    return Problem(
        TableModel(model, codec), source, threats, radii, names, table=codec, label=getattr(labels, "name", None)
    )
