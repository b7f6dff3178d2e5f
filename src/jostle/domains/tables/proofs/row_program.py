"""One row of a table and its constraints, as a part of a mixed-integer program.

What is not linear is left out, and every limit is eased a little, so the program allows all that the threat does.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jostle.domains.tables.rules.constraints import Constraints, Formula, Room
from jostle.domains.tables.rules.terms import Term
from jostle.extras import require
from jostle.proofs.estimators.inputs import Array

_EASE = 1e-7  # of a limit's largest coefficient
_ROUNDING = 1e-13  # of the constants that went into a limit
_NEGLIGIBLE = 1e-7  # a coefficient under this share of the largest is not left to the solver
_MOST_STEPS = 10_000  # a whole number with more room is taken as continuous


@dataclass(frozen=True)
class Affine:
    """A constant, plus weights on the program's variables."""

    constant: float = 0.0
    weights: dict[int, float] = field(default_factory=dict)
    size: float = 0.0  # of all that was added up in the constant

    def __add__(self, other: "Affine") -> "Affine":
        return total([self, other])

    def __sub__(self, other: "Affine") -> "Affine":
        return total([self, other * -1])

    def __mul__(self, factor: float) -> "Affine":
        weights = {variable: weight * factor for variable, weight in self.weights.items()}
        return Affine(self.constant * factor, weights, self.size * abs(factor))

    def at(self, solution: Array) -> float:
        return float(self.constant + sum(weight * solution[variable] for variable, weight in self.weights.items()))


def constant(value: float) -> Affine:
    return Affine(float(value), size=abs(float(value)))


def variable(number: int) -> Affine:
    return Affine(weights={number: 1.0})


def total(parts: Iterable[Affine]) -> Affine:
    value, weights, size = 0.0, dict[int, float](), 0.0
    for part in parts:
        value, size = value + part.constant, size + part.size
        for number, weight in part.weights.items():
            weights[number] = weights.get(number, 0.0) + weight
    return Affine(value, weights, size)


ALWAYS = constant(1)


class RowProgram:
    """`room` is one row's, with all that computed columns may reach. The caller has `taken` variables, in [0, 1]."""

    def __init__(self, constraints: Constraints, room: Room, taken: int = 0) -> None:
        self.room = room
        self.lowest, self.highest, self.whole = [0.0] * taken, [1.0] * taken, [False] * taken
        self.values: dict[int, Affine] = {}  # of the columns that have a variable
        self._limits: list[tuple[dict[int, float], float]] = []  # weights, and the most that they may add up to
        self._indicators: dict[int, dict[int, Affine]] = {}
        self._movable = room.low < room.high

        units = constraints.units(len(room.clean))
        free: list[int] = np.flatnonzero(self._movable & (units >= 0)).tolist()
        chosen = {unit: self._variable(0, 1, True) for unit in np.unique(units[free])}
        self.changed = {column: chosen[units[column]] for column in free}
        if constraints.max_changed is not None:
            self.require(total(chosen.values()) - constant(constraints.max_changed))
        for group in constraints.one_hot:
            if self._movable[list(group)].any():
                self._require_equal(total(map(self.value, group)) - constant(1))
        for formula in constraints.formulas:
            if self._movable[formula.column]:
                self._follow(formula)
        for rule in constraints.rules:
            self._impose(rule.condition, ALWAYS)

    def value(self, column: int) -> Affine:
        if not self._movable[column]:
            return constant(self.room.clean[column])
        if column not in self.values:
            clean = self.room.clean[column]
            down, up = self.room.low[column] - clean, self.room.high[column] - clean
            in_steps = bool(self.room.whole[column] and up - down <= _MOST_STEPS)
            scale = 1.0 if in_steps else up - down
            offset = self._variable(down / scale, up / scale, in_steps) * scale
            self.require(offset - self.changed[column] * up)
            self.require(self.changed[column] * down - offset)
            self.values[column] = offset + constant(clean)
        return self.values[column]

    def by_category(self, column: int, values: Iterable[float]) -> Affine:
        """The one of `values` that the column's code picks."""
        if column not in self._indicators:
            codes = range(int(self.room.low[column]), int(self.room.high[column]) + 1)
            picks = self._indicators[column] = {code: self._variable(0, 1, True) for code in codes}
            self._require_equal(total(picks.values()) - constant(1))
            self._require_equal(total(pick * code for code, pick in picks.items()) - self.value(column))
            if column in self.changed:
                self.require(ALWAYS - picks[int(self.room.clean[column])] - self.changed[column])
        picks = self._indicators[column]
        return total(picks[code] * float(value) for code, value in enumerate(values) if code in picks)

    def require(self, excess: Affine, when: Affine = ALWAYS) -> None:
        """That `excess` is at most 0, if `when`, which is 0 or 1, is 1."""
        most = excess.constant + sum(self._reach(number, weight) for number, weight in excess.weights.items())
        if most <= 0 or not np.isfinite(most):
            return
        if when is not ALWAYS:
            excess = excess + (when - ALWAYS) * most
        largest = max(map(abs, excess.weights.values()), default=0.0) or 1.0
        kept, limit = {}, _ROUNDING * excess.size - excess.constant
        for number, weight in excess.weights.items():
            if abs(weight) > _NEGLIGIBLE * largest:
                kept[number] = weight / largest
            else:
                limit += self._reach(number, -weight)
        self._limits.append((kept, limit / largest + _EASE))

    def limits(self) -> Any:
        """For `scipy.optimize.milp`."""
        optimize, sparse = require("scipy.optimize", "tables"), require("scipy.sparse", "tables")
        starts = np.cumsum([0, *(len(weights) for weights, _ in self._limits)])
        numbers = np.array([number for weights, _ in self._limits for number in weights], int)
        entries = np.array([weight for weights, _ in self._limits for weight in weights.values()], float)
        matrix = sparse.csr_array((entries, numbers, starts), shape=(len(self._limits), len(self.lowest)))
        return optimize.LinearConstraint(matrix, ub=np.array([limit for _, limit in self._limits]))

    def cells(self, solution: Array) -> Array:
        """The row that a solution stands for. Columns without a variable are left clean."""
        cells = self.room.clean.copy()
        for column, value in self.values.items():
            if self.changed[column].at(solution) > 0.5:
                cells[column] = value.at(solution)
        return np.where(self.room.whole, cells.round(), cells)

    def _variable(self, lowest: float, highest: float, whole: bool) -> Affine:
        self.lowest.append(lowest)
        self.highest.append(highest)
        self.whole.append(whole)
        return variable(len(self.whole) - 1)

    def _reach(self, number: int, weight: float) -> float:
        return max(weight * self.lowest[number], weight * self.highest[number])

    def _require_equal(self, difference: Affine, when: Affine = ALWAYS, slack: float = 0.0) -> None:
        self.require(difference - constant(slack), when)
        self.require(difference * -1 - constant(slack), when)

    def _any_changed(self, term: Term) -> Affine:
        return total(self.changed[column] for column in term.columns if column in self.changed)

    def _follow(self, formula: Formula) -> None:
        column, clean = formula.column, self.room.clean
        self.changed[column] = self._variable(0, 1, True)
        self.require(self.changed[column] - self._any_changed(formula.term))
        if (result := self._linear(formula.term)) is not None:
            stored_off = abs(float(formula.term.value(clean[None])[0]) - clean[column])
            self._require_equal(self.value(column) - result, slack=max(stored_off, 0.5 * formula.whole))

    def _impose(self, condition: Term, when: Affine) -> None:
        if condition.op == "and":
            for part in condition.parts:
                self._impose(part, when)
        elif condition.op == "or":
            for part, chosen in zip(condition.parts, self._one_of(len(condition.parts), when)):
                self._impose(part, chosen)
        elif not np.isnan(self.room.clean[condition.columns]).any():
            self._compare(condition, when)

    def _one_of(self, count: int, when: Affine) -> list[Affine]:
        ways = [self._variable(0, 1, True) for _ in range(count)]
        self.require(when - total(ways))
        return ways

    def _compare(self, comparison: Term, when: Affine) -> None:
        if not comparison.holds(self.room.clean[None])[0]:  # linear or not, strict or not, it then takes a change
            self.require(when - self._any_changed(comparison))
        if not self._movable[comparison.columns].any():
            return
        left, right = map(self._linear, comparison.parts)
        if left is None or right is None:
            return
        gap = left - right
        in_steps = all(self.whole[number] and weight % 1 == 0 for number, weight in gap.weights.items())
        step = constant(in_steps and gap.constant % 1 == 0)  # by which a strict comparison must be cleared
        if comparison.op == "==":
            self._require_equal(gap, when)
        elif comparison.op == "!=":
            below, above = self._one_of(2, when)
            self.require(gap + step, below)
            self.require(gap * -1 + step, above)
        else:
            self.require(gap + step if comparison.op == "<" else gap, when)

    def _linear(self, term: Term) -> Affine | None:
        """A column that cannot move is a constant, so a product with it is linear."""
        if not self._movable[term.columns].any():
            value = term.value(self.room.clean[None])[0]
            return constant(value) if np.isfinite(value) else None
        if term.op == "column":
            return self.value(term.column)
        if term.op == "category":
            return self.by_category(term.column, term.values)
        if term.op not in ("+", "negative", "*", "/"):
            return None
        parts = [part for part in map(self._linear, term.parts) if part is not None]
        if len(parts) < len(term.parts):
            return None
        if term.op in ("+", "negative"):
            return total(parts) * (1 if term.op == "+" else -1)
        left, right = parts
        if term.op == "/":
            return left * (1 / right.constant) if right.constant and not right.weights else None
        return (
            None if left.weights and right.weights else left * right.constant if left.weights else right * left.constant
        )
