"""A CSV file as a data frame. A cell means what `pandas.read_csv` makes of it, unless the model knows better."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jostle.data.delimited import data_records, find, find_layout, unescaped
from jostle.domains.tables.columns.known import Vocabulary, known_by_name
from jostle.domains.tables.files import csv_numbers
from jostle.domains.tables.files.csv_cells import Cells, read_cells
from jostle.domains.tables.files.csv_numbers import EMPTY, Style
from jostle.extras import require
from jostle.models.card import Card, KnownColumn

PACKED = "jostle.packed"  # in a frame's attrs: its categorical dtypes only save memory
_FILE = "jostle.file"  # in a frame's attrs: where it was read from
_TRUTH = {"true": True, "false": False}


def read_csv_table(path: Path, card: Card, label: str | None) -> Any:
    layout = find_layout(path)
    names = {position: name or f"Unnamed: {position}" for position, name in enumerate(layout.header)}
    names = {position: name for position, name in names.items() if layout.header[position] or name in card.columns}
    label = label and find(label, list(names.values()))
    known = known_by_name(card, [name for name in names.values() if name != label])
    if label:
        known[label] = KnownColumn(categories=card.classes or card.names)
    frame, shown, undecided = {}, set[Style](), []
    for cells in read_cells(layout, names):
        name, styles = cells.name, csv_numbers.styles_of(cells)
        if len(styles) == 1:
            shown.update(styles)
        if name not in known:
            frame[name] = _packed(cells, _text) if not styles else csv_numbers.as_numbers(cells, styles[0])
        elif not styles or known[name].holds_words:
            frame[name] = _packed(cells, _meaning(cells, known[name]))
        elif len(styles) == 1:
            frame[name] = csv_numbers.as_numbers(cells, styles[0])
        else:
            undecided.append(cells)
    while undecided:
        cells = undecided.pop(0)
        frame[cells.name] = csv_numbers.as_numbers(cells, csv_numbers.style_for(cells, shown))
    table = require("pandas", "tables").DataFrame({name: frame[name] for name in names.values()}, copy=False)
    table.attrs |= {PACKED: True, _FILE: str(path)}
    return table


def lines_of(table: Any) -> Iterator[int] | None:
    """Where each row is in the file, if the table came from one. The file is read again only if they are used."""

    def lines(path: Path) -> Iterator[int]:
        yield from (record.line for record in data_records(find_layout(path)))

    return lines(Path(table.attrs[_FILE])) if _FILE in table.attrs else None


def _meaning(cells: Cells, known: KnownColumn) -> Callable[[str], Any]:
    """For a column that is not all numbers, or that the model knows as words."""
    if known.holds_words:
        vocabulary = Vocabulary(known.categories)
        return lambda spelling: _category(spelling, vocabulary)
    if known.holds == "numbers" or known.categories:
        if _are_truths(cells, str.strip):
            return lambda spelling: _TRUTH.get(spelling.strip().lower())
        reason = "is not a number, and the model takes numbers there. Correct the cell, or leave it empty."
        raise cells.refusal(csv_numbers.first_non_number(cells), reason)
    if _are_truths(cells, str):
        return lambda spelling: _TRUTH.get(spelling.lower())
    if csv_numbers.is_numbers_with_slips(cells):
        reason = "is not like the rest: the column holds numbers. Correct the cell, or leave it empty."
        raise cells.refusal(csv_numbers.first_non_number(cells), reason)
    return _text


def _are_truths(cells: Cells, tidy: Callable[[str], str]) -> bool:
    spellings = (tidy(spelling.as_py()) for spelling in cells.spellings)
    return all(spelling.lower() in _TRUTH or spelling in EMPTY for spelling in spellings)


def _text(spelling: str) -> str | None:
    return None if spelling in EMPTY else unescaped(spelling)


def _category(spelling: str, vocabulary: Vocabulary) -> Any:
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
