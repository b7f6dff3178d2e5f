"""Work out the limits of a table's columns, and make a threat of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from jostle.domains.tables.codec import Column
from jostle.domains.tables.features import Feature, is_zero, share
from jostle.domains.tables.rules.constraints import Constraints, Formula
from jostle.domains.tables.threat import TableThreat
from jostle.errors import InputError

Eps = float | str | None
FIXED_AS_ASKED = ("immutable", "eps is 0", "its own eps is 0", "computed")  # The user chose these reasons.


@dataclass(frozen=True)
class ColumnLimits:
    """This is what is searched in one column, at one radius."""

    name: str
    kind: Literal["number", "whole number", "category"]
    fixed: bool
    radius: float | None  # It is in the column's units, or None for categories.
    radius_from: str  # For a fixed column, this says why it is fixed.
    bounds: tuple[float, float] | None
    bounds_from: Literal["features", "data"]
    categories: int | None
    increase_only: bool
    decrease_only: bool = False
    one_hot: bool = False  # If true, the column is in a group, and is searched as the categories 0 and 1.
    computed: str | None = None  # A column with a formula here counts as fixed, since no attacker sets it directly.


def computed_limits(column: Column, cells: Any, feature: Feature, formula: Formula) -> ColumnLimits:
    extent = _number_extent(column, cells, replace(feature, integer=formula.whole), [])
    return replace(_fixed(extent, "computed"), computed=feature.computed)


def column_limits(
    column: Column, cells: Any, feature: Feature, radii: list[Eps], one_hot: bool = False
) -> list[ColumnLimits]:
    """Return the limits at each of the radii, which apply unless the column has its own eps."""
    if feature.immutable and feature.eps is not None and not is_zero(feature.eps):
        raise InputError(
            f"Column {column.name!r} is immutable, so its eps would have no effect. Remove that, or give it "
            "immutable = false."
        )
    radii = radii if feature.eps is None else [feature.eps] * len(radii)
    if column.categories is None and not one_hot:
        extent = _number_extent(column, cells, feature, radii)
    else:
        origin: Literal["features", "data"] = "features" if isinstance(feature.categorical, list) else "data"
        extent = ColumnLimits(
            name=column.name,
            kind="category",
            fixed=False,
            radius=None,
            radius_from="any category",
            bounds=None,
            bounds_from=origin,
            categories=2 if one_hot else len(column.categories or ()),
            increase_only=False,
            one_hot=one_hot,
        )
    if reason := "immutable" if feature.immutable else _why_stuck(extent, cells):
        return [_fixed(extent, reason)] * len(radii)
    return [_with_radius(extent, eps, own=feature.eps is not None) for eps in radii]


def _fixed(extent: ColumnLimits, reason: str) -> ColumnLimits:
    return replace(extent, fixed=True, radius=None if extent.kind == "category" else 0.0, radius_from=reason)


def _why_stuck(extent: ColumnLimits, cells: Any) -> str:
    if not cells.count():
        return "every cell is empty"
    if extent.categories == 1:
        return "only one category is known"
    if extent.bounds is None:
        return ""
    if extent.bounds_from == "features" and extent.bounds[0] == extent.bounds[1]:
        return "its bounds leave no room"
    if extent.decrease_only and extent.bounds_from == "features" and cells.max() == extent.bounds[0]:
        return "it may only fall, and is at its lower bound"
    at_the_top = extent.increase_only and extent.bounds_from == "features" and cells.min() == extent.bounds[1]
    return "it may only rise, and is at its upper bound" if at_the_top else ""


def _number_extent(column: Column, cells: Any, feature: Feature, radii: list[Eps]) -> ColumnLimits:
    """Return the limits, with no radius yet."""
    name, present = column.name, cells.dropna().astype(float)
    fractions = present[present % 1 != 0]
    if feature.integer and len(fractions):
        raise InputError(f"Column {name!r} is said to be integer, but holds {fractions.iloc[0]}.")
    # A flag or a count is often stored as floats, and a share of its range would never reach the next value.
    counts = not len(fractions) and all(isinstance(eps, str) or eps == 0 for eps in radii)
    whole = (cells.dtype.kind in "iu" or counts) if feature.integer is None else feature.integer
    least, most = (float(present.min()), float(present.max())) if len(present) else (0.0, 0.0)
    lowest, highest = map(float, feature.bounds or (least, most))
    if len(present) and (least < lowest or most > highest):
        raise InputError(f"Column {name!r} ranges from {least:g} to {most:g}, outside its bounds {feature.bounds}.")
    if not feature.bounds and not feature.immutable and len(present) and least == most:
        lowest, highest = _room_around(least, whole, radii)
    if whole:
        lowest, highest = _rounded(lowest, math.ceil), _rounded(highest, math.floor)
    return ColumnLimits(
        name=name,
        kind="whole number" if whole else "number",
        fixed=False,
        radius=None,
        radius_from="",
        bounds=(lowest, highest),
        bounds_from="features" if feature.bounds else "data",
        categories=None,
        increase_only=bool(feature.increase_only),
        decrease_only=bool(feature.decrease_only),
    )


def _rounded(value: float, to_whole: Callable[[float], int]) -> float:
    return float(to_whole(value)) if math.isfinite(value) else value


def _room_around(value: float, whole: bool, radii: list[Eps]) -> tuple[float, float]:
    """Return bounds for a column that is constant in the data, and so shows no range."""
    reach = max((eps for eps in radii if isinstance(eps, int | float)), default=0)
    if whole and not reach:
        return (0.0, 1.0) if value in (0, 1) else (value - 1, value + 1)
    return value - reach, value + reach


def _with_radius(extent: ColumnLimits, eps: Eps, own: bool) -> ColumnLimits:
    if eps is not None and is_zero(eps):
        return _fixed(extent, "its own eps is 0" if own else "eps is 0")
    if extent.bounds is None:
        return extent
    name, span = extent.name, extent.bounds[1] - extent.bounds[0]
    if eps is None:
        raise InputError(f"Column {name!r} has no eps. Give one for all columns, such as 10%, or one in its features.")
    part = share(eps)
    if part is not None and not 0 < span < math.inf:
        seen = f"is always {extent.bounds[0]:g} in the data" if span == 0 else "has infinite bounds"
        raise InputError(
            f"Column {name!r} {seen}, so {eps} of its range means nothing. In its features, give it finite bounds, "
            "an eps in its own units, or immutable = true."
        )
    radius = float(eps) if part is None else part * span
    if not math.isfinite(radius):
        raise InputError(f'Column {name!r} has an eps of {eps}. To allow any value within its bounds, give "100%".')
    origin = f"{eps} of the bounds" if part is not None else "its own eps" if own else "eps"
    if extent.kind == "number":
        return replace(extent, radius=radius, radius_from=origin)
    if part is None and radius < 1:
        raise InputError(
            f"Column {name!r} holds whole numbers, and an eps of {eps} is less than one step. Give a share such as "
            '"10%", or in its features an eps from 1 up, integer = false or immutable = true.'
        )
    exact = round(radius, 9)
    steps = math.floor(exact) if part is None else max(1, math.ceil(exact))
    rounding = "" if steps == exact else ", rounded up" if steps > exact else ", rounded down"
    return replace(extent, radius=float(steps), radius_from=origin + rounding)


def table_threats(frame: Any, columns: list[list[ColumnLimits]], constraints: Constraints) -> tuple[TableThreat, ...]:
    """Return a threat for each list of limits. No query leaves them, not even a probe."""
    ends = [limits.bounds or (0, (limits.categories or 1) - 1) for limits in columns[-1]]
    lowest, highest = (_row(side) for side in zip(*ends))
    lower = _bounds_by_row(frame, lowest, [limits.increase_only for limits in columns[-1]])
    upper = _bounds_by_row(frame, highest, [limits.decrease_only for limits in columns[-1]])
    present = _present(frame)
    whole = _row([limits.kind != "number" for limits in columns[-1]])
    return tuple(
        TableThreat(
            norm="linf",
            eps=_row([_reach(limits) for limits in at_radius]),
            lower=lower,
            upper=upper,
            mask=present,
            mean=_row([0]),
            std=_row([1]),
            density=whole,
            dtype=torch.float64,
            constraints=constraints,
        )
        for at_radius in columns
    )


def _row(values: Any) -> Tensor:
    return torch.tensor([values], dtype=torch.float64)


def _reach(limits: ColumnLimits) -> float:
    return 0 if limits.fixed else limits.radius or (limits.categories or 1) - 1


def _present(frame: Any) -> Tensor:
    """Return which cells are filled. If all are, a single row stands for the whole table."""
    with_gaps = [position for position, name in enumerate(frame) if frame[name].hasnans]
    present = torch.ones(len(frame) if with_gaps else 1, len(frame.columns), dtype=torch.bool)
    for position in with_gaps:
        present[:, position] = torch.tensor(frame.iloc[:, position].notna().to_numpy())
    return present


def _bounds_by_row(frame: Any, shared: Tensor, one_way: list[bool]) -> Tensor:
    """Return a single row, unless a column may only move away from this side. Each cell is then its own bound."""
    bounds = shared.repeat(len(frame) if any(one_way) else 1, 1)
    for position in (position for position, is_one_way in enumerate(one_way) if is_one_way):
        values = torch.tensor(frame.iloc[:, position].to_numpy(float, na_value=math.nan))
        bounds[:, position] = torch.where(values.isnan(), shared[0, position], values)
    return bounds
