"""Turn a table into a matrix of numbers, and back."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jostle.extras import require

MISSING_NUMBER = -(2.0**100)
MISSING_CATEGORY = -1.0
_NONE_CATEGORY = -2.0  # Encoders tell None from NaN.


@dataclass(frozen=True)
class Column:
    """A column's repr is a part of the data's fingerprint."""

    name: str
    dtype: str
    missing: float  # This stands for an empty cell, which no attack may change.
    categories: list[Any] | None = None  # A cell is encoded as the position of its value here.
    order: list[Any] | None = None  # Boosted trees go by this order of a pandas categorical.
    ordered: bool = field(default=False, repr=False)
    empty_is_none: bool = field(default=False, repr=False)  # The model knows empty cells only as None.

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {value: code for code, value in enumerate(self.categories or ())}

    @cached_property
    def _values(self) -> Any:
        """A code is an index into this array. The negative codes of empty cells count from its end."""
        return np.array([*(self.categories or ()), None, None if self.empty_is_none else math.nan], dtype=object)

    def encode(self, cells: Any) -> Any:
        if self.categories is None:
            numbers = cells.to_numpy(float, na_value=math.nan)
            return np.where(np.isnan(numbers), self.missing, numbers)
        values = cells.to_numpy(object)
        return np.array([_NONE_CATEGORY if value is None else self._codes.get(value, self.missing) for value in values])

    def decode(self, codes: Any) -> Any:
        if self.categories is None:
            return np.where(codes == self.missing, math.nan, codes).astype(self.dtype)
        pandas = require("pandas", "tables")
        dtype = pandas.CategoricalDtype(self.order, self.ordered) if self.order else self.dtype
        return pandas.Series(self._values[codes.round().astype(int)], dtype=dtype)

    def is_empty(self, codes: Any) -> Any:
        return codes == self.missing if self.categories is None else codes < 0

    def as_cell(self, code: float) -> Any:
        if self.is_empty(code):
            return ""
        if self.categories is not None:
            return self.categories[round(code)]
        return int(code) if self.dtype == "int64" else code

    def parse(self, cells: tuple[str, ...]) -> list[float]:
        if self.categories is None:
            return [float(cell or self.missing) for cell in cells]
        codes = {"": self.missing} | {str(value): code for value, code in self._codes.items()}
        return [codes.get(cell, math.nan) for cell in cells]


@dataclass(frozen=True)
class TableCodec:
    columns: list[Column]

    def encode(self, frame: Any) -> Any:
        return np.column_stack([column.encode(frame[column.name]) for column in self.columns]).astype(float)

    def decode(self, matrix: Any) -> Any:
        columns = {column.name: column.decode(codes) for column, codes in zip(self.columns, np.asarray(matrix).T)}
        return require("pandas", "tables").DataFrame(columns)

    def empty_cells(self, matrix: Any) -> Any:
        return np.column_stack([column.is_empty(codes) for column, codes in zip(self.columns, matrix.T)])

    def as_rows(self, matrix: Any) -> list[list[Any]]:
        """Return the cells to write to a file."""
        return [[column.as_cell(code) for column, code in zip(self.columns, row)] for row in matrix.tolist()]

    def parse(self, rows: list[list[str]]) -> Any:
        """Encode cells of text, reading each by what its column is known to hold."""
        return np.column_stack([column.parse(cells) for column, cells in zip(self.columns, zip(*rows))]).astype(float)
