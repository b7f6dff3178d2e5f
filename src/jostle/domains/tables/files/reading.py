"""Read CSV and Parquet files as data frames."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jostle.data.delimited import CSV_SUFFIXES, find, find_layout, unescaped
from jostle.domains.tables.columns.known import Spellings, known_by_name, unboxed
from jostle.domains.tables.files.csv_cells import (
    EMPTY,
    Cells,
    NumberStyle,
    as_numbers,
    first_non_number,
    is_numbers_with_slips,
    read_cells,
    style_for,
    styles_of,
)
from jostle.errors import InputError
from jostle.extras import require
from jostle.models.card import Card, KnownColumn

TABLE_SUFFIXES = (*CSV_SUFFIXES, ".parquet")
MOST_CELLS = 50_000_000
PACKED = "jostle.packed"  # This key in a frame's attrs says that its categorical dtypes only save memory.
_LINES = "jostle.lines"  # The rows' lines are kept there as bytes, since pandas would copy an array at every step.
_TRUTH = {"true": True, "false": False}


def read_table(path: Path, card: Card | None = None, label: str | None = None) -> Any:
    if path.suffix.lower() != ".parquet":
        return _read_csv(path, card or Card(), label)
    parquet = require("pyarrow.parquet", "tables")
    try:
        facts = parquet.read_metadata(path)
        if facts.num_rows * facts.num_columns > MOST_CELLS:
            raise InputError(f"{path} has more than the limit of {MOST_CELLS:,} cells. Evaluate a sample of it.")
        frame = require("pandas", "tables").read_parquet(path)
    except require("pyarrow", "tables").ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error
    for name in frame:
        cells = unboxed(frame[name])
        frame[name] = (
            cells.where(cells.notna()) if cells.dtype == object else cells
        )  # A file cannot tell None from NaN.
    return frame


def _read_csv(path: Path, card: Card, label: str | None) -> Any:
    """A cell means what `pandas.read_csv` makes of it, unless the model knows better."""
    layout = find_layout(path)
    names = {position: name or f"Unnamed: {position}" for position, name in enumerate(layout.header)}
    names = {position: name for position, name in names.items() if layout.header[position] or name in card.columns}
    label = label and find(label, list(names.values()))
    known = known_by_name(card, [name for name in names.values() if name != label])
    if label:
        known[label] = KnownColumn(categories=card.classes or card.names)
    frame, shown, undecided = {}, set[NumberStyle](), []
    for cells in read_cells(layout, names):
        name, styles = cells.name, styles_of(cells)
        if len(styles) == 1:
            shown.update(styles)
        if name not in known:
            frame[name] = _packed(cells, _text) if not styles else as_numbers(cells, styles[0])
        elif not styles or known[name].holds_words:
            frame[name] = _packed(cells, _meaning(cells, known[name]))
        elif len(styles) == 1:
            frame[name] = as_numbers(cells, styles[0])
        else:
            undecided.append(cells)
    while undecided:
        cells = undecided.pop(0)
        frame[cells.name] = as_numbers(cells, style_for(cells, shown))
    table = require("pandas", "tables").DataFrame({name: frame[name] for name in names.values()}, copy=False)
    table.attrs |= {PACKED: True, _LINES: cells.lines.tobytes()}
    return table


def lines_of(table: Any) -> Sequence[int] | None:
    """Return the line on which each row starts, if the table came from a CSV file."""
    return memoryview(table.attrs[_LINES]).cast("I") if _LINES in table.attrs else None


def _meaning(cells: Cells, known: KnownColumn) -> Callable[[str], Any]:
    """Return how to read a cell of a column that is not all numbers, or that the model knows as words."""
    if known.holds_words:
        vocabulary = Spellings(known.categories)
        return lambda spelling: _category(spelling, vocabulary)
    if known.holds == "numbers" or known.categories:
        if _are_truths(cells, str.strip):
            return lambda spelling: _TRUTH.get(spelling.strip().lower())
        reason = "is not a number, and the model takes numbers there. Correct the cell, or leave it empty."
        raise cells.refusal(first_non_number(cells), reason)
    if _are_truths(cells, str):
        return lambda spelling: _TRUTH.get(spelling.lower())
    if is_numbers_with_slips(cells):
        reason = "is not like the rest: the column holds numbers. Correct the cell, or leave it empty."
        raise cells.refusal(first_non_number(cells), reason)
    return _text


def _are_truths(cells: Cells, tidy: Callable[[str], str]) -> bool:
    spellings = (tidy(spelling.as_py()) for spelling in cells.spellings)
    return all(spelling.lower() in _TRUTH or spelling in EMPTY for spelling in spellings)


def _text(spelling: str) -> str | None:
    return None if spelling in EMPTY else unescaped(spelling)


def _category(spelling: str, vocabulary: Spellings) -> Any:
    for text in (unescaped(spelling), spelling):
        if text in vocabulary and (text or not vocabulary.knows_empty_cells):
            return text
    if spelling in EMPTY:
        return vocabulary.respelt(spelling) if spelling else None
    respelt = vocabulary.respelt(unescaped(spelling))
    return unescaped(spelling) if respelt is None else respelt


def _packed(cells: Cells, meaning: Callable[[str], Any]) -> Any:
    pandas = require("pandas", "tables")
    values = np.array([meaning(spelling) for spelling in cells.spellings.to_pylist()], dtype=object)
    codes, categories = pandas.factorize(values)
    return pandas.Categorical.from_codes(codes[cells.codes], pandas.Index(categories, dtype=object))
