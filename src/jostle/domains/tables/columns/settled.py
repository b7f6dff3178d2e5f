"""Settle from a table's cells what the model could only hint at."""

from dataclasses import replace
from typing import Any

from jostle.data.delimited import plain
from jostle.domains.tables.columns.known import unboxed
from jostle.domains.tables.features import is_numeric
from jostle.errors import InputError
from jostle.models.card import KnownColumn
from jostle.models.categories import Placement, likeliest


def settled(known: dict[str, KnownColumn], frame: Any, packed: bool) -> dict[str, KnownColumn]:
    """`packed` says that a categorical dtype only saves memory, and is not the user's."""
    known = _with_categoricals_placed(known, frame, packed)
    return {name: _settled(name, column, frame[name], packed) for name, column in known.items()}


def is_own_categorical(cells: Any, packed: bool) -> bool:
    return cells.dtype.name == "category" and not packed


def _settled(name: str, known: KnownColumn, cells: Any, packed: bool) -> KnownColumn:
    if known.cut is not None:
        return replace(known, categories=tuple(_restored(name, known, cells, packed)))
    if known.codes and known.dtype == "category" and not known.present and is_numeric(unboxed(cells)):
        return replace(known, holds="numbers", dtype=None)  # The cells are the codes themselves.
    if known.hidden and not known.present:
        return _with_hidden_categories(name, known, cells)
    return known


def _values(cells: Any) -> list[Any]:
    try:
        return list(cells.dropna().unique().tolist())
    except TypeError:  # Cells that hold lists are refused later, with the reason.
        return []


def _with_categoricals_placed(known: dict[str, KnownColumn], frame: Any, packed: bool) -> dict[str, KnownColumn]:
    name_at = {placement.column: name for name, column in known.items() for placement in column.placements}
    values = {name: set(_values(frame[name])) for name in name_at.values()}

    def evidence(placement: Placement) -> float:
        """Cells that are among the categories count most, then their dtype, and then what the trees do."""
        name = name_at[placement.column]
        shared = values[name].intersection(placement.categories)
        share = len(shared) / len(values[name]) if values[name] else 0.0
        is_no_number = is_own_categorical(frame[name], packed) or not is_numeric(unboxed(frame[name]))
        return 4 * share + 2 * is_no_number + placement.split_as_categories + 0.1

    every = [placement for column in known.values() for placement in column.placements]
    placed = {
        name: KnownColumn("numbers", codes=known[name].codes, assumed_code=known[name].assumed_code) for name in values
    }
    for placement in likeliest(every, evidence):
        name = name_at[placement.column]
        placed[name] = known[name].as_categorical(placement.categories)
    return known | placed


def _restored(name: str, known: KnownColumn, cells: Any, packed: bool) -> list[Any]:
    assert known.cut is not None
    declared = cells.cat.categories.tolist() if is_own_categorical(cells, packed) else []
    if known.cut.match(declared):
        return declared
    values = [value for value in [*declared, *_values(cells)] if isinstance(value, str)]
    if restored := known.cut.restored(values):
        return restored
    raise InputError(
        f"XGBoost kept only a part of the categories of {name!r}, because they have letters outside ASCII, and the "
        "data does not show their order. Give a DataFrame or a Parquet file with the dtype that it was fitted on."
    )


def _with_hidden_categories(name: str, known: KnownColumn, cells: Any) -> KnownColumn:
    """Add the categories of an encoder behind an unreadable step, if the column's values are all among them."""
    values = _values(cells)
    seen = set(map(_loosely, values))
    are_words = any(isinstance(value, str) for value in values)
    for hidden in sorted(known.hidden, key=lambda hidden: (hidden.name != name, not hidden.same_place)):
        # Small whole numbers are in many lists by chance, so a column of numbers must also have the name or the place.
        is_this_column = hidden.name == name or (hidden.same_place and hidden.name is None)
        if seen and seen <= set(map(_loosely, hidden.categories)) and (are_words or is_this_column):
            unseen = [value for value in hidden.categories if _loosely(value) not in seen]
            if not are_words:
                unseen = [number for number in map(_as_number, unseen) if number is not None]
            return replace(known, holds="categories", categories=(*values, *unseen))
    return known


def _as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except ValueError:
        return None
    return int(number) if number.is_integer() else number


def _loosely(value: Any) -> Any:
    """Transformers often change a value's letter case, or write a number as text."""
    number = _as_number(value) if isinstance(value, str | int | float) else None
    return plain(value) if number is None or number != number else number
