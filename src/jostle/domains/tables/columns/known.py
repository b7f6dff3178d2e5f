"""Match a table's columns and cells with those that the model was fitted on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from jostle.data.delimited import find, plain
from jostle.errors import InputError
from jostle.extras import require
from jostle.models.card import Card, KnownColumn, is_empty

_BOXED_NUMBERS = ("decimal", "integer", "floating", "mixed-integer-float")


def columns_taken(card: Card, names: Sequence[str]) -> list[str]:
    """Return the table's name for each column that the model takes, in the model's order."""
    if not card.columns:
        return list(names)
    found = {wanted: find(wanted, names) for wanted in card.columns}
    uses = Counter(found.values())
    lacking = [wanted for wanted, name in found.items() if name is None or (uses[name] > 1 and name != wanted)]
    if lacking:
        fix = "If those are values, add a header above them." if len(lacking) == len(found) else "Add or rename them."
        raise InputError(
            f"The model takes the columns {lacking[:10]}, which the table lacks. It has: {list(names[:30])}. {fix}"
        )
    return [name for name in found.values() if name is not None]


def known_by_name(card: Card, names: Sequence[str]) -> dict[str, KnownColumn]:
    """Return what the model knows of each column that it takes."""
    taken = columns_taken(card, names)
    if len(card.known) == len(taken):
        return dict(zip(taken, card.known))
    if len(card.shape or ()) > 1:  # The columns are a picture's pixels, or a signal's samples.
        return dict.fromkeys(taken, KnownColumn())
    return dict.fromkeys(taken, card.any_column or KnownColumn(hidden_by="the model"))


class Spellings:
    """This finds a category by another spelling of it."""

    def __init__(self, categories: Iterable[Any]) -> None:
        everything = list(categories)
        self._values = {value for value in everything if not is_empty(value)}
        self.knows_empty_cells = any(map(is_empty, everything))
        self._by_text, self._by_meaning = defaultdict[Any, list[Any]](list), defaultdict[Any, list[Any]](list)
        for value in self._values:
            self._by_text[_bare(value)].append(value)
            self._by_meaning[_meaning(value)].append(value)

    def __contains__(self, value: Any) -> bool:
        return value in self._values

    def respelt(self, value: Any) -> Any:
        """Return the one category that differs only in outer spaces, or in how a number or boolean is written."""
        alike = self._by_text.get(_bare(value)) or self._by_meaning.get(_meaning(value), [])
        return alike[0] if len(alike) == 1 else None


def _bare(value: Any) -> str:
    return str(value).strip().strip('"')


def _meaning(value: Any) -> Any:
    text = _bare(value)
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.lower() if text.lower() in ("true", "false") else text


def unboxed(cells: Any) -> Any:
    """Turn decimals, and numbers that are held as Python objects, into plain numbers."""
    pandas = require("pandas", "tables")
    if cells.dtype.kind != "O" or cells.dtype.name == "category":
        return cells
    kind = pandas.api.types.infer_dtype(cells)
    if kind not in _BOXED_NUMBERS:
        return cells
    if kind == "integer" and cells.notna().all():
        return pandas.to_numeric(cells)
    return cells.astype(object).map(float, na_action="ignore").astype("Float64").astype(float)


def conformed(name: str, cells: Any, known: KnownColumn) -> Any:
    """Return the column, converted to numbers if the model takes numbers there."""
    pandas = require("pandas", "tables")
    cells = cells if known.holds_words else unboxed(cells)
    if known.holds != "numbers" or cells.dtype.kind != "O":
        return cells
    if not any(isinstance(value, str) for value in cells.dropna().unique()):
        return cells
    numbers = pandas.to_numeric(cells.astype(object), errors="coerce")
    if (odd := numbers.isna() & cells.notna()).any():
        row = int(odd.argmax())
        raise InputError(
            f"Column {name!r} holds {cells.iloc[row]!r} in row {row + 1}, and the model takes numbers there. "
            "Correct the cell, or leave it empty."
        )
    return numbers


def check_categories(name: str, cells: Any, known: KnownColumn) -> str:
    """Refuse cells that the model cannot take, or that are its categories misspelt. Return a note on other new ones."""
    if not known.present:
        return ""
    vocabulary = Spellings(known.categories)
    seen = cells.dropna().unique().tolist()
    unknown = [value for value in seen if value not in vocabulary]
    if not unknown:
        return ""
    loose = {plain(value) for value in known.present}
    misspelt = any(vocabulary.respelt(value) is not None or plain(value) in loose for value in unknown)
    if known.refuses_unknown or (misspelt and len(unknown) == len(seen)):
        raise InputError(
            f"Column {name!r} holds {unknown[0]!r}, which the model does not know. It was fitted on values such as "
            f"{known.present[:6]}. Spell the cells as those are, or drop the rows."
        )
    rows = int(cells.isin(unknown).sum())
    return (
        f"In {rows} of {len(cells)} rows, {name!r} holds a value that the model does not know, such as {unknown[0]!r}."
    )
