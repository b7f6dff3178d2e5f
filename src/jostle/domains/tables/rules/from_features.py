"""Build the constraints that the features name, and check the table against them."""

from collections.abc import Callable, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from jostle.data.delimited import find
from jostle.domains.tables.codec import Column, TableCodec
from jostle.domains.tables.features import Feature, Features, suggestion
from jostle.domains.tables.rules.constraints import LARGEST_COMPUTED, Constraints, Formula, Rule
from jostle.domains.tables.rules.parser import parse_formula, parse_rule
from jostle.errors import InputError

_ROWS_AT_ONCE = 2**14
_MOST_NAMED = 10


def table_constraints(frame: Any, codec: TableCodec, features: Features, every: list[str]) -> Constraints:
    """`every` names all the data's columns, also those that the model does not take."""
    columns = codec.columns
    position = partial(_position, [column.name for column in columns], every)
    groups = tuple(tuple(position(name, "one_hot") for name in group) for group in features.one_hot)
    members = [member for group in groups for member in group]
    for member in members:
        name = columns[member].name
        if members.count(member) > 1:
            raise InputError(f"one_hot names the column {name!r} twice. A column belongs to one group.")
        _require_flag(columns[member], frame[name], features.columns[name])
    return Constraints(
        max_changed=features.max_changed,
        one_hot=groups,
        formulas=_formulas(columns, features, position),
        rules=tuple(Rule(parse_rule(text, columns, position), text.strip()) for text in features.rules),
    )


def _position(taken: list[str], every: list[str], name: str, subject: str) -> int:
    column = find(name, every)
    if column is None:
        raise InputError(f"{subject} names the column {name!r}, which the data lacks.{suggestion(name, taken)}")
    if column not in taken:
        raise InputError(f"{subject} names {name!r}, which is not among the columns that the model takes. Remove it.")
    return taken.index(column)


def _require_flag(column: Column, cells: Any, feature: Feature) -> None:
    values = cells.dropna().unique().tolist() if column.categories is None else column.categories
    if not set(values) <= {0, 1} or column.categories not in (None, [0, 1]):
        raise InputError(
            f"Column {column.name!r} is in a one_hot group, so it must take 0 and 1, or false and true. It has "
            f"{values[:6]}. A column of categories needs no group."
        )
    unsuited = {
        "an eps": feature.eps not in (None, 0, 1, "0%", "100%"),
        "bounds": feature.bounds is not None and list(feature.bounds) != [0, 1],
        "integer = false": feature.integer is False,
        "a direction": feature.increase_only or feature.decrease_only,
        "a formula": feature.computed is not None,
    }
    if given := [setting for setting, is_given in unsuited.items() if is_given]:
        raise InputError(f"Column {column.name!r} is in a one_hot group, and cannot have {given[0]} too. Remove one.")


def _formulas(columns: list[Column], features: Features, position: Callable[[str, str], int]) -> tuple[Formula, ...]:
    formulas = {}
    for place, column in enumerate(columns):
        feature = features.columns[column.name]
        if feature.computed is None:
            continue
        if column.categories is not None:
            raise InputError(f"Column {column.name!r} is computed, and holds categories. Store it as numbers.")
        lowest, highest = feature.bounds or (-LARGEST_COMPUTED, LARGEST_COMPUTED)
        formulas[place] = Formula(
            column=place,
            term=parse_formula(column.name, feature.computed, columns, position),
            whole=column.dtype == "int64" or bool(feature.integer),
            bounds=(float(max(lowest, -LARGEST_COMPUTED)), float(min(highest, LARGEST_COMPUTED))),
            text=f"{column.name} = {feature.computed.strip()}",
        )
    try:
        order = list(TopologicalSorter({place: one.term.columns for place, one in formulas.items()}).static_order())
    except CycleError as error:
        circle = " from ".join(repr(columns[place].name) for place in reversed(error.args[1]))
        raise InputError(f"A column is computed from itself: {circle}. Write one of the formulas as a rule.") from None
    return tuple(formulas[place] for place in order if place in formulas)


def broken_rows(frame: Any, codec: TableCodec, constraints: Constraints) -> dict[str, list[int]]:
    """Return the positions of the rows that break each constraint, keyed by that constraint in words."""
    found: dict[str, list[int]] = {}
    for start in range(0, len(frame) if constraints else 0, _ROWS_AT_ONCE):
        matrix = codec.encode(frame.iloc[start : start + _ROWS_AT_ONCE])
        for constraint, broken in constraints.broken_by(np.where(codec.empty_cells(matrix), np.nan, matrix)):
            if broken.any():
                found.setdefault(_named(constraint, codec), []).extend((start + np.flatnonzero(broken)).tolist())
    return found


def _named(constraint: Rule | Formula | tuple[int, ...], codec: TableCodec) -> str:
    if isinstance(constraint, tuple):
        return f"the one-hot group of {codec.columns[constraint[0]].name!r}"
    return f'"{constraint.text}"'


def broken_rows_note(broken: dict[str, list[int]], lines: Sequence[int] | None) -> str:
    """`lines` gives each row's line in its file, if it has one."""
    if not broken:
        return ""
    count, parts = len({row for rows in broken.values() for row in rows}), []
    word = "row" if lines is None else "line"
    for constraint, rows in list(broken.items())[:_MOST_NAMED]:
        places = ", ".join(str(row + 1 if lines is None else lines[row]) for row in rows[:_MOST_NAMED])
        if len(rows) > _MOST_NAMED:
            places += f" and {len(rows) - _MOST_NAMED:,} more"
        parts.append(f"{constraint} in {word} {places}" if len(rows) == 1 else f"{constraint} in {word}s {places}")
    subject = "1 row breaks a constraint as it is" if count == 1 else f"{count:,} rows break a constraint as they are"
    return f"{subject}, and cannot count as robust: {'; '.join(parts)}. Correct the data or the features."
