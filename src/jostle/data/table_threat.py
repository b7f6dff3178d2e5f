"""The constraints on a table's columns, as a threat."""

import math
from typing import Any

import torch
from torch import Tensor

from jostle.data.features import Feature, holds_names, share
from jostle.data.table_codec import Column, TableCodec
from jostle.errors import InputError
from jostle.threat import Threat


def table_threat(frame: Any, x: Tensor, codec: TableCodec, features: dict[str, Feature], eps: Any) -> Threat:
    """`eps` serves the columns that have none of their own. No query leaves the constraints, not even a probe."""
    parts = [_limits(column, frame[column.name], features[column.name], eps) for column in codec.columns]
    radius, lowest, highest, whole, rising = (torch.tensor([part], dtype=torch.float64) for part in zip(*parts))
    if not (radius >= whole.clamp(min=1e-300)).any():
        raise InputError("No column can change: each is immutable, or a whole number with an eps under 1. Raise eps.")
    present = x != torch.tensor([column.missing for column in codec.columns], dtype=torch.float64)
    lower = torch.where(present & (rising == 0), lowest, x)
    upper, one = torch.where(present, highest, x), torch.ones(1, 1, dtype=torch.float64)
    return Threat("linf", radius, lower, upper, present & (radius > 0), 0 * one, one, whole, x.dtype, confined=True)


def _limits(column: Column, cells: Any, feature: Feature, eps: Any) -> tuple[float, float, float, bool, bool]:
    """The radius, the bounds, and whether values are whole and may only rise."""
    name, present = column.name, cells.dropna()
    frozen = not len(present) or (holds_names(cells) if feature.immutable is None else feature.immutable)
    if column.categories is not None:
        last = len(column.categories) - 1
        return 0 if frozen else last, 0, last, True, False
    least, most = (float(present.min()), float(present.max())) if len(present) else (0.0, 0.0)
    lowest, highest = feature.bounds or (least, most)
    if len(present) and (least < lowest or most > highest):
        raise InputError(f"Column {name!r} ranges from {least:g} to {most:g}, outside its bounds {feature.bounds}.")
    if feature.integer and (present % 1 != 0).any():
        raise InputError(f"Column {name!r} is said to be integer, but holds {present[present % 1 != 0].iloc[0]}.")
    whole = bool(feature.integer) or column.dtype == "int64"
    if frozen:
        return 0, least, most, False, False
    radius: Any = eps if feature.eps is None else feature.eps
    if radius is None:
        raise InputError(f"Column {name!r} has no eps. Give one for all columns, such as 10%, or one in its features.")
    if (part := share(radius)) is not None:
        radius = part * (highest - lowest)
    if not 0 <= radius < math.inf:
        raise InputError(f"Column {name!r} has an eps of {radius}. Give a finite one from 0 up; a share needs bounds.")
    if whole:
        radius = math.floor(radius + 1e-9)
        lowest, highest = math.ceil(max(lowest, least - radius)), math.floor(min(highest, most + radius))
    return radius, lowest, highest, whole, feature.increase_only
