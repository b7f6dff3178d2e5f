"""A table as a matrix of numbers, and back."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jostle.data.features import Feature, is_numeric
from jostle.errors import InputError
from jostle.extras import require


@dataclass(frozen=True)
class Column:
    name: str
    dtype: str
    missing: float  # stands for an empty cell, which no attack may change
    categories: list[Any] | None = None  # a cell holds the position of its value
    order: list[Any] | None = None  # of a pandas categorical, which boosted trees go by


@dataclass(frozen=True)
class TableCodec:
    columns: list[Column]

    @staticmethod
    def of(frame: Any, features: dict[str, Feature]) -> "TableCodec":
        return TableCodec([_column(name, frame[name], features[name]) for name in frame])

    @staticmethod
    def from_json(columns: list[dict[str, Any]]) -> "TableCodec":
        return TableCodec([Column(**column) for column in columns])

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(column) for column in self.columns]

    def encode(self, frame: Any) -> Any:
        matrix = np.empty((len(frame), len(self.columns)))
        for position, column in enumerate(self.columns):
            cells = frame[column.name]
            if column.categories is not None:
                codes = {value: code for code, value in enumerate(column.categories)}
                cells = cells.astype(object).map(codes)
            matrix[:, position] = cells.astype(float).fillna(column.missing)
        return matrix

    def parse(self, rows: list[list[str]]) -> Any:
        """Cells as text, each read by what its column is known to hold."""
        matrix = np.empty((len(rows), len(self.columns)))
        for position, (column, cells) in enumerate(zip(self.columns, zip(*rows))):
            codes = {str(value).strip(): code for code, value in enumerate(column.categories or ())}
            matrix[:, position] = [codes.get(c, math.nan) if c and codes else c or column.missing for c in cells]
        return matrix

    def decode(self, matrix: Any) -> Any:
        pandas, frame = require("pandas", "tables"), {}
        for column, cells in zip(self.columns, np.asarray(matrix).T):
            if column.categories is None:
                frame[column.name] = np.where(cells == column.missing, math.nan, cells).astype(column.dtype)
            else:
                values = np.array([*column.categories, math.nan], dtype=object)[cells.round().astype(int)]
                frame[column.name] = pandas.Series(
                    values, dtype=pandas.CategoricalDtype(column.order) if column.order else column.dtype
                )
        return pandas.DataFrame(frame)


def _column(name: str, cells: Any, feature: Feature) -> Column:
    present = cells.dropna()
    if cells.dtype.kind in "mM":
        raise InputError(f"Column {name!r} holds dates or times. Convert it to numbers or text, as the model takes it.")
    if is_numeric(cells) and not feature.categorical:
        if not np.isfinite(present.astype(float)).all():
            raise InputError(f"Column {name!r} holds infinity. Fill in or drop those rows.")
        whole = cells.dtype.kind in "iu" and feature.integer is not False and len(present) == len(cells)
        return Column(name, "int64" if whole else "float64", -(2.0**100))
    if feature.categorical is False or feature.increase_only or feature.bounds:
        raise InputError(f"Column {name!r} is given a numeric setting, but holds categories such as {cells.iloc[0]!r}.")
    order = cells.cat.categories.tolist() if cells.dtype.name == "category" else None
    seen = sorted(present.unique().tolist(), key=str)
    allowed = feature.categorical if isinstance(feature.categorical, list) else seen
    if stray := sorted(set(seen) - set(allowed), key=str):
        raise InputError(f"Column {name!r} holds {stray[0]!r}, which is not among its categories {allowed}. Add it.")
    return Column(name, cells.dtype.name, -1.0, allowed, order)
