"""The figures of a run with no radius."""

import math
from typing import TypedDict

import torch
from torch import Tensor

from jostle.evaluation.statistics import wilson_interval

_MOST_POINTS = 250


class _WhereItRestsOnCalls(TypedDict, total=False):
    estimated_floor: float


class CurvePoint(_WhereItRestsOnCalls):
    """A point holds from its eps up to the next. On a grid, nothing between 0 and one step was searched."""

    eps: float
    robust_accuracy: float
    interval: tuple[float, float]
    proved_accuracy: float | None


def distance_curve(distance: Tensor, safe: Tensor | None, estimated: Tensor | None = None) -> list[CurvePoint]:
    """Return the accuracy at each distance. With many inputs, the curve has a point for every few."""
    curves = [curve for curve in (distance, safe, estimated) if curve is not None]
    marks = torch.cat([distance.new_zeros(1), *curves]).unique()
    marks = marks[marks.isfinite()]
    marks = marks[torch.linspace(0, len(marks) - 1, min(len(marks), _MOST_POINTS)).round().long()]
    count, robust = len(distance), _above(distance, marks)
    proved = [None] * len(marks) if safe is None else _above(safe, marks)
    points = [
        CurvePoint(
            eps=eps,
            robust_accuracy=left / count,
            interval=wilson_interval(left, count),
            proved_accuracy=None if sure is None else sure / count,
        )
        for eps, left, sure in zip(marks.tolist(), robust, proved)
    ]
    if estimated is not None:
        for point, left in zip(points, _above(estimated, marks)):
            point["estimated_floor"] = left / count
    return points


def median_distance(distance: Tensor) -> float | None:
    """Return the median over the inputs that needed an attack: None if it is infinite, and 0 if there are none."""
    ranked = distance[distance > 0].sort().values
    return finite(float(ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2) if len(ranked) else 0.0


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None  # JSON has no infinity.


def _above(values: Tensor, marks: Tensor) -> list[int]:
    return (len(values) - torch.searchsorted(values.sort().values, marks, right=True)).tolist()
