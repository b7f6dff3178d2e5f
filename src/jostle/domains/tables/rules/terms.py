"""A term holds arithmetic or a condition as data. In `cells`, columns run along the last axis and NaN is empty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROUNDING = 2.0**-46  # A comparison may be off by this share of what its sides add up, so that 0.1 + 0.2 == 0.3.
COMPARISONS = ("<=", "<", "==", "!=")
ARITHMETIC: dict[str, Callable[..., Array]] = {
    "+": lambda *parts: reduce(np.add, parts),
    "negative": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": np.power,
    "abs": np.abs,
    "log": np.log,
    "min": lambda *parts: reduce(np.minimum, parts),
    "max": lambda *parts: reduce(np.maximum, parts),
    "round": lambda value, digits: np.round(value * 10.0**digits) / 10.0**digits,
}


@dataclass(frozen=True)
class Term:
    """`op` is "number", "column", "category", "if", "and", "or", or one of COMPARISONS or ARITHMETIC.

    There is no "not": it is carried down to the comparisons. Run folders store these.
    """

    op: str
    parts: "tuple[Term, ...]" = ()  # Python 3.10 does not resolve a quoted name inside `tuple[...]`.
    column: int = -1
    values: tuple[float, ...] = ()  # This holds the number, or what each of a column's categories stands for.

    @cached_property
    def columns(self) -> list[int]:
        own = [self.column] if self.column >= 0 else []
        return sorted({*own, *(column for part in self.parts for column in part.columns)})

    @property
    def is_condition(self) -> bool:
        return self.op in (*COMPARISONS, "and", "or")

    @property
    def comparisons(self) -> list["Term"]:
        return [self] if self.op in COMPARISONS else [one for part in self.parts for one in part.comparisons]

    def value(self, cells: Array) -> Array:
        """The value is NaN where a cell is empty or a step has no finite result. A condition counts as 1 or 0."""
        if self.op == "number":
            return np.full(cells.shape[:-1], self.values[0])
        if self.op == "column":
            return cells[..., self.column]
        if self.op == "category":
            codes = np.nan_to_num(cells[..., self.column], nan=len(self.values)).astype(int)
            return np.asarray(np.array([*self.values, np.nan]).take(codes, mode="clip"))
        if self.is_condition:
            return self.holds(cells).astype(float)
        if self.op == "if":
            return np.where(self.parts[0].holds(cells), self.parts[1].value(cells), self.parts[2].value(cells))
        with np.errstate(all="ignore"):
            result = ARITHMETIC[self.op](*(part.value(cells) for part in self.parts))
        return np.where(np.isinf(result), np.nan, result)

    def gap(self, cells: Array) -> tuple[Array, Array]:
        """Return a comparison's left side minus its right, and how much of that may be rounding."""
        left, right = ([one.value(cells) for one in (side.parts if side.op == "+" else [side])] for side in self.parts)
        with np.errstate(all="ignore"):
            return reduce(np.add, left) - reduce(np.add, right), ROUNDING * reduce(np.add, map(np.abs, left + right))

    def holds(self, cells: Array) -> Array:
        return np.asarray(self.shortfall(cells) == 0)

    def shortfall(self, cells: Array) -> Array:
        """Return how far a condition is from holding. It holds on an empty cell, and never on a division by zero."""
        if self.op in ("and", "or"):
            return reduce(np.add if self.op == "and" else np.minimum, (part.shortfall(cells) for part in self.parts))
        gap, rounding = self.gap(cells)
        if self.op in ("<=", "<"):
            met = gap <= rounding if self.op == "<=" else gap < -rounding
        else:
            met = np.abs(gap) <= rounding if self.op == "==" else np.abs(gap) > rounding
        shortfall = np.where(np.isfinite(gap), np.where(met, 0, np.abs(gap) + np.finfo(float).tiny), np.inf)
        return np.where(np.isnan(cells[..., self.columns]).any(-1), 0, shortfall)

    def span(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return bounds on the value over boxes. They are infinite where simple interval arithmetic cannot tell."""
        least, most = self._span_of_moving_parts(low, high)
        value = self.value(low)
        is_fixed = (low[..., self.columns] == high[..., self.columns]).all(-1) & np.isfinite(value)
        return np.where(is_fixed, value, least), np.where(is_fixed, value, most)

    def _span_of_moving_parts(self, low: Array, high: Array) -> tuple[Array, Array]:
        endless = np.full(low.shape[:-1], np.inf)
        if self.op in ("number", "column"):
            return self.value(low), self.value(high)
        if self.op == "category" or self.is_condition:
            values = self.values or (0, 1)
            return np.full_like(endless, min(values)), np.full_like(endless, max(values))
        spans = [part.span(low, high) for part in self.parts]
        lows, highs = zip(*spans)
        with np.errstate(all="ignore"):
            if self.op in ("+", "min", "max", "log", "round"):  # These rise with each part.
                ends = [ARITHMETIC[self.op](*lows), ARITHMETIC[self.op](*highs)]
            elif self.op in ("negative", "abs"):
                ends = [ARITHMETIC[self.op](end) for end in (lows[0], highs[0], np.clip(0, lows[0], highs[0]))]
            elif self.op in ("*", "/"):
                ends = [ARITHMETIC[self.op](left, right) for left in spans[0] for right in spans[1]]
                ends.append(np.where((self.op == "/") & (lows[1] <= 0) & (highs[1] >= 0), np.nan, ends[0]))
            elif self.op == "**":
                ends = _power_ends(*spans)
            else:
                ends = [*spans[1], *spans[2]] if self.op == "if" else [-endless, endless]
        least, most = reduce(np.minimum, ends), reduce(np.maximum, ends)
        return np.where(np.isnan(least), -endless, least), np.where(np.isnan(most), endless, most)


def _power_ends(base: tuple[Array, Array], exponent: tuple[Array, Array]) -> list[Array]:
    """Return values among which a power has its least and its most. One is NaN where that is not known."""
    ends = [np.power(one, other) for one in (*base, np.clip(0, *base)) for other in exponent]
    is_fixed = exponent[0] == exponent[1]
    is_known = (base[0] > 0) | (is_fixed & ((exponent[0] >= 0) | (base[1] < 0)))
    return [*ends, np.where(is_known, ends[0], np.nan)]


def number(value: float) -> Term:
    return Term("number", values=(float(value),))
