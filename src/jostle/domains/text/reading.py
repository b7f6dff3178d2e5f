"""Take texts and their labels from a list, a data frame, a dataset or a file, and check each of them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from jostle.data.delimited import find
from jostle.errors import InputError

LONGEST_TEXT = 20_000  # This is in code points.
_UNUSABLE = re.compile("[\x00\ud800-\udfff]")


@dataclass(frozen=True)
class Corpus:
    texts: list[str]
    labels: list[Any] | None = None
    text_column: str = "text"
    label_column: str | None = None
    note: str = ""  # The report shows this.


def fault_in(text: str) -> str:
    """Say what a string holds that no text does, or return nothing."""
    found = _UNUSABLE.search(text)
    return f"holds U+{ord(found[0]):04X}, which is a sign of a wrong encoding. Save it as UTF-8." if found else ""


_LOOKED_AT = 32  # A dataset's column of images decodes each one that is looked at.


def is_list_of_texts(x: Any) -> bool:
    """Return true for a list, an array or a column with strings in it."""
    is_flat = getattr(x, "ndim", None) == 1 and getattr(getattr(x, "dtype", None), "kind", "") in ("O", "U", "T")
    is_list = isinstance(x, Sequence) and not isinstance(x, str | bytes)
    return (is_flat or is_list) and any(isinstance(one, str) for one in islice(x, _LOOKED_AT))


def column_names(x: Any) -> list[Any] | None:
    """Return the columns of a data frame, a `datasets` object, a dict of lists or a list of dicts."""
    if isinstance(x, list) and x and all(isinstance(row, Mapping) for row in x):
        return list(dict.fromkeys(name for row in x for name in row))
    names = getattr(x, "column_names", getattr(x, "columns", x.keys() if isinstance(x, Mapping) else None))
    if isinstance(names, Mapping):
        raise InputError(f"x has the splits {', '.join(names)}. Pass one of them, such as x[{next(iter(names))!r}].")
    return None if names is None else list(names)


def from_list(x: Any, label: str | None) -> Corpus:
    if label is not None:
        raise InputError(f"label names the column {label!r}, and x is a list of texts. Pass the labels as y.")
    return Corpus(checked_texts(list(x), lambda row: f"Input {row}"))


def from_columns(
    x: Any, text: str | None, label: str | None, place: Callable[[int], str] = "Row {} (from 0)".format
) -> Corpus:
    """`place` says where a row is, for messages."""
    names = {str(name): name for name in column_names(x) or ()}
    text, label = chosen_columns(list(names), text, label)
    texts = checked_texts(_column(x, names[text]), lambda row: f"{place(row)}, in the column {text!r},")
    if label is None:
        return Corpus(texts, None, text)
    labels = _column(x, names[label])
    if (row := next((row for row, one in enumerate(labels) if _is_missing(one)), None)) is not None:
        raise InputError(f"{place(row)}, in the column {label!r}, has no label. Fill it in, or drop the row.")
    return Corpus(texts, labels, text, label)


def _some_of(names: list[str]) -> str:
    return ", ".join(name[:40] for name in names[:20])


def chosen_columns(names: list[str], text: str | None, label: str | None) -> tuple[str, str | None]:
    """Return the columns of the texts and of the labels. If only one can hold the texts, it need not be named."""

    def found(name: str) -> str:
        if (column := find(str(name), names)) is None:
            raise InputError(
                f"The data has no column {name!r}. It has these: {_some_of(names)}. Choose "
                "one. If those are values, add a first line that names the columns, or give their numbers from 1."
            )
        return column

    label = None if label is None else found(label)
    others = [name for name in names if name != label]
    if text is None and len(others) != 1:
        raise InputError(
            f"Say which column holds the texts, with --text (text=): {_some_of(others)}. If the file has no "
            "header, number the columns from 1, as in --text 2 --label 1."
        )
    text = others[0] if text is None else found(text)
    if text == label:
        raise InputError(f"text and label both name the column {text!r}. Name two different ones.")
    return text, label


def checked_texts(cells: list[Any], place: Callable[[int], str]) -> list[str]:
    if not cells:
        raise InputError("The data holds no texts.")
    for row, cell in enumerate(cells):
        if _is_missing(cell):
            raise InputError(f"{place(row)} has no text. Fill it in, or drop it.")
        if not isinstance(cell, str):
            raise InputError(f"{place(row)} holds {cell!r:.40}, which is no text. Give a string for each input.")
        if len(cell) > LONGEST_TEXT:
            raise InputError(
                f"{place(row)} has {len(cell):,} characters, and the most is {LONGEST_TEXT:,}. Shorten it, or drop it."
            )
        if fault := fault_in(cell):
            raise InputError(f"{place(row)} {fault}")
    return list(map(str, cells))


def _column(x: Any, name: Any) -> list[Any]:
    if isinstance(x, list):
        return [row.get(name) for row in x]
    column = x[name]
    cells = column.to_pylist() if hasattr(column, "to_pylist") else column
    return [cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell for cell in cells]


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell)) or type(cell).__name__ == "NAType"
