"""Write one input's values as the variables of a mixed-integer program, which HiGHS solves.

Every limit is eased a little, so that the program allows at least what the threat does.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jostle.extras import require
from jostle.proofs.estimators.inputs import Array

TOLERANCE = 2e-5  # A needed gain is lowered by this, far above the solver's tolerance, so that "infeasible" is safe.
_EASE = 1e-7  # A limit is eased by this share of its largest coefficient.
_ROUNDING = 1e-13  # It is also eased by this share of the constants that went into it.
_NEGLIGIBLE = 1e-7  # A coefficient under this share of the largest is not left to the solver.
_MOST_STEPS = 10_000  # A whole number with more room is taken as continuous.
_INFEASIBLE = 2


@dataclass(frozen=True)
class Solution:
    impossible: bool = False
    point: Array | None = None


def is_infeasible(result: Any) -> bool:
    """The message is checked too, since SciPy gives a faulty model the same status."""
    return bool(result.status == _INFEASIBLE and "infeasible" in result.message)


@dataclass(frozen=True)
class Expression:
    """An expression is a constant plus a weighted sum of the program's variables."""

    constant: float = 0.0
    weights: dict[int, float] = field(default_factory=dict)
    size: float = 0.0  # The sizes of all that went into the constant add up to this, which bounds its rounding.

    def __add__(self, other: "Expression") -> "Expression":
        return total([self, other])

    def __sub__(self, other: "Expression") -> "Expression":
        return total([self, other * -1])

    def __mul__(self, factor: float) -> "Expression":
        weights = {variable: weight * factor for variable, weight in self.weights.items()}
        return Expression(self.constant * factor, weights, self.size * abs(factor))

    def at(self, solution: Array) -> float:
        return float(self.constant + sum(weight * solution[variable] for variable, weight in self.weights.items()))


def constant(value: float) -> Expression:
    return Expression(float(value), size=abs(float(value)))


def variable(number: int) -> Expression:
    return Expression(weights={number: 1.0})


def total(parts: Iterable[Expression]) -> Expression:
    value, weights, size = 0.0, dict[int, float](), 0.0
    for part in parts:
        value, size = value + part.constant, size + part.size
        for number, weight in part.weights.items():
            weights[number] = weights.get(number, 0.0) + weight
    return Expression(value, weights, size)


ALWAYS = constant(1)


class RowProgram:
    """A subclass adds the constraints between the columns, and a prover adds the model.

    Columns with the same number in `units` count as one change, and those with -1 only follow the others. The first
    `taken` variables are the prover's own, and lie between 0 and 1.
    """

    def __init__(self, clean: Array, low: Array, high: Array, whole: Array, units: Array, taken: int) -> None:
        self.clean, self.low, self.high, self.whole = clean, low, high, whole
        self.lowest, self.highest, self.integrality = [0.0] * taken, [1.0] * taken, [False] * taken
        self.values: dict[int, Expression] = {}  # A column gets a variable only when something reads it.
        self._limits: list[tuple[dict[int, float], float]] = []  # Each holds weights, and the most they may add up to.
        self._indicators: dict[int, dict[int, Expression]] = {}
        self._movable = low < high
        free: list[int] = np.flatnonzero(self._movable & (units >= 0)).tolist()
        self._unit_changed = {unit: self._variable(0, 1, True) for unit in np.unique(units[free])}
        self.changed = {column: self._unit_changed[units[column]] for column in free}

    def value(self, column: int) -> Expression:
        if not self._movable[column]:
            return constant(self.clean[column])
        if column not in self.values:
            clean = self.clean[column]
            down, up = self.low[column] - clean, self.high[column] - clean
            in_steps = bool(self.whole[column] and up - down <= _MOST_STEPS)
            scale = 1.0 if in_steps else up - down
            offset = self._variable(down / scale, up / scale, in_steps) * scale
            self.require(offset - self.changed[column] * up)
            self.require(self.changed[column] * down - offset)
            self.values[column] = offset + constant(clean)
        return self.values[column]

    def by_category(self, column: int, values: Iterable[float]) -> Expression:
        """Return the one of `values` that the column's code picks."""
        if column not in self._indicators:
            codes = range(int(self.low[column]), int(self.high[column]) + 1)
            picks = self._indicators[column] = {code: self._variable(0, 1, True) for code in codes}
            self._require_equal(total(picks.values()) - constant(1))
            self._require_equal(total(pick * code for code, pick in picks.items()) - self.value(column))
            if column in self.changed:
                self.require(ALWAYS - picks[int(self.clean[column])] - self.changed[column])
        picks = self._indicators[column]
        return total(picks[code] * float(value) for code, value in enumerate(values) if code in picks)

    def require(self, excess: Expression, when: Expression = ALWAYS) -> None:
        """Require that `excess` is at most 0 wherever `when` is 1. It must be either 0 or 1."""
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
        """Return all that was required, as `scipy.optimize.milp` takes it."""
        optimize, sparse = require("scipy.optimize", "tables"), require("scipy.sparse", "tables")
        starts = np.cumsum([0, *(len(weights) for weights, _ in self._limits)])
        numbers = np.array([number for weights, _ in self._limits for number in weights], int)
        entries = np.array([weight for weights, _ in self._limits for weight in weights.values()], float)
        matrix = sparse.csr_array((entries, numbers, starts), shape=(len(self._limits), len(self.lowest)))
        return optimize.LinearConstraint(matrix, ub=np.array([limit for _, limit in self._limits]))

    def cells(self, solution: Array) -> Array:
        """Return the row that a solution stands for. Columns without a variable are left clean."""
        cells = self.clean.copy()
        for column, value in self.values.items():
            if self.changed[column].at(solution) > 0.5:
                cells[column] = value.at(solution)
        return np.where(self.whole, cells.round(), cells)

    def _variable(self, lowest: float, highest: float, whole: bool) -> Expression:
        self.lowest.append(lowest)
        self.highest.append(highest)
        self.integrality.append(whole)
        return variable(len(self.integrality) - 1)

    def _reach(self, number: int, weight: float) -> float:
        return max(weight * self.lowest[number], weight * self.highest[number])

    def _require_equal(self, difference: Expression, when: Expression = ALWAYS, slack: float = 0.0) -> None:
        self.require(difference - constant(slack), when)
        self.require(difference * -1 - constant(slack), when)
