"""The words for a run with no radius."""

import math
from typing import NamedTuple

from jostle.evaluation.statistics import wilson_interval
from jostle.report.results import Results
from jostle.spaces.grid import GRID_SLACK

_ROUND = (1, 2, 3, 4, 5)


def round_radii(report: Results) -> list[float]:
    """Return evenly spaced round radii, as far as nearly all the distances go."""
    found = sorted(one for one in report.distance.tolist() if 0 < one < math.inf) or [1.0]
    least = found[math.ceil(0.95 * len(found)) - 1] / report._wording.unit / 5
    power = 10.0 ** math.floor(math.log10(least))
    step = next(size * power for size in (*_ROUND, 10) if size * power >= least)
    step = max(step, report._wording.least_distance / report._wording.unit)
    return [step * report._wording.unit * number for number in range(1, math.ceil(5 * least / step - 1e-9) + 1)]


def unbroken(report: Results) -> int:
    return int((report.distance == math.inf).sum())


class CurveReading(NamedTuple):
    eps: str
    accuracy: float
    interval: tuple[float, float]
    proved: float | None
    floor: float | None


def readings(report: Results) -> list[CurveReading]:
    """Return the curve at a few radii."""
    count, safe, found = report.counted_inputs, report.safe_distance, []
    for eps in round_radii(report):
        accuracy, name = report.accuracy_at(eps), report._wording.tick(report._wording.spelt(eps))
        proved = None if safe is None else int((safe >= eps).sum()) / count
        floor = None if report.estimated_distance is None else report.estimated_floor_at(eps)
        found.append(CurveReading(name, accuracy, wilson_interval(round(accuracy * count), count), proved, floor))
    return found


def rows(report: Results) -> list[tuple[str, str]]:
    table = [
        ("Median distance", f"{report._wording.spelt(report.median_distance)}, over the inputs that it gets right")
    ]
    for eps, accuracy, interval, proved, floor in readings(report):
        figure = "{:.1%} (95% interval {:.1%} to {:.1%})".format(accuracy, *interval)
        table.append((f"Robust accuracy at {eps}", figure if proved is None else f"{figure}; {proved:.1%} proved"))
        if floor is not None and floor < accuracy:
            table.append(("  Estimated range", f"{floor:.1%} to {accuracy:.1%}"))
    if step := report._wording.grid_step:
        fallen = int(((report.distance > 0) & (report.distance <= step * (1 + GRID_SLACK))).sum())
        one_step = (
            f"changes under {report._wording.spelt(step)}, one step of the grid, at which {fallen:,} "
            "inputs already fall"
        )
        table.append(("Not searched", one_step))
    if count := unbroken(report):
        table.append(("Infinite distance", f"{count:,} inputs, which nothing broke"))
    return table
