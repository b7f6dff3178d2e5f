"""The words for a run with no radius."""

import math
from typing import Any, NamedTuple

from jostle.evaluation.distances import GRID_SLACK
from jostle.evaluation.statistics import wilson_interval
from jostle.threats.l0 import pixel_axis

_ROUND = (1, 2, 3, 4, 5)


def is_table(report: Any) -> bool:
    return bool(report.threat) and "columns" in report.threat[-1]


def counted_things(report: Any) -> str:
    """In L0."""
    return (
        "pixel"
        if len(report.settings["shape"]) > 2 and pixel_axis(tuple(report.settings["shape"])) is not None
        else "value"
    )


def grid_step(report: Any) -> float:
    """Return the smallest change that the search could make on its grid, or 0 if it had none."""
    threat = report.threat[-1] if report.threat else {}
    if "levels" not in threat:
        return 0.0
    lowest, highest = threat["bounds"]  # Older reports do not hold the step.
    return float(threat.get("step", (highest - lowest) / (threat["levels"] - 1)))


def unit(report: Any) -> float:
    """That people count this report's distances in: grey levels, for pictures in Linf that move by few of them."""
    pictures = len(report.settings["shape"]) > 1 and report.threat[-1].get("bounds") == [0, 1]
    return 1 / 255 if pictures and report.settings["norm"] == "linf" and report.median_distance < 0.1 else 1


def spelt(report: Any, distance: float | None, short: bool = False) -> str:
    if distance is None or math.isinf(distance):
        return "infinite"
    if is_table(report):
        return f"{100 * distance:.3g}%" + " of the range" * (not short)
    if report.settings["norm"] == "l0":
        return f"{distance:g}" + f" {counted_things(report)}{'s' * (distance != 1)}" * (not short)
    return f"{255 * distance:.3g}/255" if unit(report) != 1 and distance else f"{distance:.3g}"


def round_radii(report: Any) -> list[float]:
    """Evenly spaced, as far as nearly all the distances go."""
    found = sorted(one for one in report.distance.tolist() if 0 < one < math.inf) or [1.0]
    least = found[math.ceil(0.95 * len(found)) - 1] / unit(report) / 5
    power = 10.0 ** math.floor(math.log10(least))
    step = next(size * power for size in (*_ROUND, 10) if size * power >= least)
    step = max(step, 1) if report.settings["norm"] == "l0" else step
    step = max(step, grid_step(report) / unit(report))
    return [step * unit(report) * number for number in range(1, math.ceil(5 * least / step - 1e-9) + 1)]


def unbroken(report: Any) -> int:
    return int((report.distance == math.inf).sum())


class Reading(NamedTuple):
    eps: str
    accuracy: float
    interval: tuple[float, float]
    proved: float | None
    floor: float | None


def readings(report: Any) -> list[Reading]:
    """The curve at a few radii."""
    count, safe, found = len(report.distance) - len(report.left_out), report.safe_distance, []
    for eps in round_radii(report):
        accuracy, name = report.accuracy_at(eps), spelt(report, eps, short=is_table(report))
        proved = None if safe is None else int((safe >= eps).sum()) / count
        floor = None if report.estimated_distance is None else report.estimated_floor_at(eps)
        found.append(Reading(name, accuracy, wilson_interval(round(accuracy * count), count), proved, floor))
    return found


def rows(report: Any) -> list[tuple[str, str]]:
    table = [("Median distance", f"{spelt(report, report.median_distance)}, over the inputs that it gets right")]
    for eps, accuracy, interval, proved, floor in readings(report):
        figure = "{:.1%} (95% interval {:.1%} to {:.1%})".format(accuracy, *interval)
        table.append((f"Robust accuracy at {eps}", figure if proved is None else f"{figure}; {proved:.1%} proved"))
        if floor is not None and floor < accuracy:
            table.append(("  Estimated range", f"{floor:.1%} to {accuracy:.1%}"))
    if step := grid_step(report):
        fallen = int(((report.distance > 0) & (report.distance <= step * (1 + GRID_SLACK))).sum())
        one_step = f"changes under {spelt(report, step)}, one step of the grid, at which {fallen:,} inputs already fall"
        table.append(("Not searched", one_step))
    if count := unbroken(report):
        table.append(("Infinite distance", f"{count:,} inputs, which nothing broke"))
    return table
