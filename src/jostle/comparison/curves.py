"""Draw the curves of several runs on shared axes."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from jostle.comparison.run import Run
from jostle.comparison.tables import mean
from jostle.domains.tables.wording import BY_COLUMN
from jostle.report.charts import LEFT, RIGHT, height
from jostle.spaces.grid import GRID_SLACK

Curve = list[tuple[float, float]]
_STEPS = 200  # A whole curve has so many steps, however many inputs there are.
_SHOWN = 0.98  # The axis reaches this share of the distances, so that one far input does not squash the rest.
_ROOM_FOR_A_TICK = 0.11  # Ticks are at least this share of the axis apart.


@dataclass(frozen=True)
class CurveChart:
    title: str
    axis: str
    lines: list[Curve]  # Each run has one, in the picture's own units.
    ticks: list[tuple[float, str]]
    dotted: bool = False  # If true, only the points are measured.


def charts(runs: Sequence[Run], counted: Sequence[int]) -> list[CurveChart]:
    distances = [[run.distances[index] for index in counted] for run in runs if run.distances is not None]
    if distances:
        return [_whole_curves(distances, runs[0].grid_step)]
    return ([_at_the_radii(runs, counted)] if runs[0].eps else []) + [_against_queries(runs)]


def accuracy_curve(distances: Sequence[float], largest: float, smallest: float = 0.0) -> Curve:
    """Accuracy at eps is the share of the distances above it."""
    ordered = sorted(distances)
    radii = [smallest + (largest - smallest) * step / _STEPS for step in range(_STEPS + 1)]
    return [(eps, 1 - bisect_right(ordered, eps * (1 + GRID_SLACK)) / len(ordered)) for eps in radii]


def _whole_curves(distances: list[list[float]], grid_step: float) -> CurveChart:
    """On a grid, the curves begin at its first step."""
    found = [sorted(distance for distance in run if 0 < distance < math.inf) for run in distances]
    largest = max((run[int(_SHOWN * len(run))] for run in found if run), default=1.0)
    largest = max(largest, 2 * grid_step)
    ticks = [(largest * quarter / 4, f"{largest * quarter / 4:.2g}") for quarter in range(5)]
    curves = [accuracy_curve(run, largest, grid_step) for run in distances]
    return _placed(CurveChart("Accuracy against eps", "eps", curves, ticks), lambda eps: eps / largest)


def _at_the_radii(runs: Sequence[Run], counted: Sequence[int]) -> CurveChart:
    radii = [0.0, *runs[0].eps]
    curves = [list(zip(radii, (mean(one, counted) for one in (run.clean, *run.robust.values())))) for run in runs]
    names = [name.removesuffix(" of the range").replace(BY_COLUMN, "as set") for name in runs[0].robust]
    chart = CurveChart("Accuracy against eps", "eps", curves, list(zip(radii, ["0", *names])), dotted=True)
    return _placed(chart, lambda eps: 0.94 * eps / (radii[-1] or 1))


def _against_queries(runs: Sequence[Run]) -> CurveChart:
    span = math.log10(max(run.against_queries[-1][0] for run in runs))
    curves = [[(float(queries), accuracy) for queries, accuracy in run.against_queries] for run in runs]
    ticks = [(10.0**power, f"{10**power:,}") for power in range(int(span) + 1)]
    chart = CurveChart("Accuracy against queries", "Queries for each input", curves, ticks)
    return _placed(chart, lambda queries: math.log10(queries) / span)


def _placed(chart: CurveChart, share_of_axis: Callable[[float], float]) -> CurveChart:
    def across(value: float) -> float:
        return round(LEFT + share_of_axis(value) * (RIGHT - LEFT), 1)

    lines = [[(across(x), height(accuracy)) for x, accuracy in curve] for curve in chart.lines]
    ticks: list[tuple[float, str]] = []
    for value, name in chart.ticks:
        if not ticks or across(value) - ticks[-1][0] > _ROOM_FOR_A_TICK * (RIGHT - LEFT):
            ticks.append((across(value), name))
    return CurveChart(chart.title, chart.axis, lines, ticks, chart.dotted)
