"""A cap on changes, one-hot groups, formulas and rules tie a table's columns together."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from jostle.domains.tables.rules.terms import Array, Term, number

LARGEST_COMPUTED = 1e15
_STORED_ROUNDING = 1e-4  # A file's value may differ from its formula by this share.


@dataclass(frozen=True)
class Room:
    """These are the limits of single columns, with a row for each point. NaN is an empty cell."""

    clean: Array
    low: Array
    high: Array
    whole: Array  # It is true where only whole numbers are allowed.

    def __getitem__(self, rows: Array | slice | int | tuple[Array | slice, None]) -> "Room":
        return Room(*(getattr(self, part.name)[rows] for part in fields(self)))

    def changed(self, cells: Array) -> Array:
        return np.asarray(np.abs(cells - self.clean) > 0)


@dataclass(frozen=True)
class Rule:
    condition: Term
    text: str = field(compare=False)


@dataclass(frozen=True)
class Formula:
    column: int
    term: Term
    whole: bool  # If true, the result is rounded.
    bounds: tuple[float, float]
    text: str = field(compare=False)

    @property
    def in_bounds(self) -> Rule:
        own, (lowest, highest) = Term("column", column=self.column), map(number, self.bounds)
        condition = Term("and", (Term("<=", (lowest, own)), Term("<=", (own, highest))))
        return Rule(condition, f"the bounds of {self.text}")

    def result(self, cells: Array) -> Array:
        """An undefined result is infinite, and so out of bounds. Beside an empty cell, the column stays as it is."""
        values = self.term.value(cells)
        values = np.where(np.isnan(values), np.inf, values.round() if self.whole else values)
        has_gap = np.isnan(cells[..., [self.column, *self.term.columns]]).any(-1)
        return np.where(has_gap, cells[..., self.column], values)

    def differs(self, result: Array, stored: Array) -> Array:
        return np.asarray(np.abs(result - stored) > (0 if self.whole else _STORED_ROUNDING * (np.abs(stored) + 0.01)))


@dataclass(frozen=True)
class Constraints:
    """Run folders store this."""

    max_changed: int | None = None
    one_hot: tuple[tuple[int, ...], ...] = ()
    formulas: tuple[Formula, ...] = ()  # Each comes after those that it reads.
    rules: tuple[Rule, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.max_changed or self.one_hot or self.formulas or self.rules)

    @cached_property
    def conditions(self) -> list[Term]:
        return [rule.condition for rule in self._rules_and_bounds]

    @property
    def _rules_and_bounds(self) -> tuple[Rule, ...]:
        return (*self.rules, *(formula.in_bounds for formula in self.formulas))

    @property
    def computed(self) -> list[int]:
        return [formula.column for formula in self.formulas]

    def sources(self, term: Term) -> list[int]:
        """Return the columns that an attacker can move to change a term."""
        columns = set(term.columns)
        for formula in reversed(self.formulas):
            if formula.column in columns:
                columns = columns - {formula.column} | set(formula.term.columns)
        return sorted(columns)

    def units(self, width: int) -> Array:
        """Return, for each column, the first of those that change as one with it, or -1 if it is computed."""
        units = np.arange(width)
        for group in self.one_hot:
            units[list(group)] = min(group)
        units[self.computed] = -1
        return units

    def changes(self, room: Room, cells: Array) -> Array:
        changed = room.changed(cells)
        changed[..., self.computed] = False
        for group in self.one_hot:
            moved = changed[..., group].any(-1)
            changed[..., group] = False
            changed[..., group[0]] = moved
        return np.asarray(changed.sum(-1))

    def within_cap(self, room: Room, cells: Array) -> Array:
        if self.max_changed is None:
            return np.ones(cells.shape[:-1], bool)
        return self.changes(room, cells) <= self.max_changed

    def recompute_(self, room: Room, cells: Array) -> Array:
        """A value that the file has rounded stays so while nothing that it reads has changed."""
        for formula in self.formulas:
            read, stored = formula.term.columns, room.clean[..., formula.column]
            cells[..., formula.column] = stored
            result = formula.result(cells)
            moved = (np.abs(cells[..., read] - room.clean[..., read]) > 0).any(-1)
            cells[..., formula.column] = np.where(moved | formula.differs(result, stored), result, stored)
        return cells

    def allow(self, room: Room, cells: Array) -> Array:
        """Return which rows obey the constraints. The limits of single columns are not checked."""
        allowed = self.within_cap(room, cells)
        for group in self.one_hot:
            allowed &= is_one_hot(cells[..., group])
        if self.formulas:
            allowed &= ~(np.abs(self.recompute_(room, cells.copy()) - cells) > 0).any(-1)
        for condition in self.conditions:
            allowed &= condition.holds(cells)
        return allowed

    def broken_by(self, clean: Array) -> list[tuple[Rule | Formula | tuple[int, ...], Array]]:
        """Return each constraint, with whether each of the data's own rows breaks it."""
        return [
            *((group, ~is_one_hot(clean[:, group])) for group in self.one_hot),
            *((one, one.differs(one.result(clean), clean[:, one.column])) for one in self.formulas),
            *((rule, ~rule.condition.holds(clean)) for rule in self._rules_and_bounds),
        ]


def is_one_hot(members: Array) -> Array:
    """A group with an empty cell passes, and cannot change."""
    total = members.sum(-1)
    return np.asarray((total == 1) | np.isnan(total))
