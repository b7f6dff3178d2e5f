"""Where the marks of a chart go. The template draws them."""

import math
from dataclasses import dataclass, field

from jostle.evaluation.distances import CurvePoint
from jostle.report import distance_text
from jostle.report.results import Results
from jostle.spaces.grid import GRID_SLACK

LEFT, RIGHT, TOP, BOTTOM = 46, 392, 12, 188


@dataclass(frozen=True)
class Chart:
    title: str
    axis: str
    points: list[tuple[float, float]]
    ticks: list[tuple[float, str]]
    whiskers: list[tuple[float, float, float]]  # Each holds a place, and the two ends of an interval.
    band: list[tuple[float, float]] = field(default_factory=list)
    band_name: str = ""
    lower: list[tuple[float, float]] = field(default_factory=list)  # This is what is proved.
    floor: list[tuple[float, float]] = field(default_factory=list)  # This is where gradients might have brought it.


def height(share: float) -> float:
    return round(BOTTOM - share * (BOTTOM - TOP), 1)


def _across(share: float) -> float:
    return round(LEFT + share * (RIGHT - LEFT), 1)


def against_queries(report: Results) -> Chart:
    span = math.log10(report.curve[-1][0])
    points = [(_across(math.log10(queries) / span), height(accuracy)) for queries, accuracy in report.curve]
    ticks = [(_across(power / span), f"{10**power:,}") for power in range(int(span) + 1)]
    return Chart("Accuracy against queries", "Queries for each input", points, ticks, [])


def charts_of(report: Results) -> list[Chart]:
    if report.by_norm:
        return [whole_curve(one) for one in report.by_norm.values() if not one.has_radius]
    return [against_queries(report), against_eps(report)] if report.has_radius else [whole_curve(report)]


def whole_curve(report: Results) -> Chart:
    radii, wording = distance_text.round_radii(report), report._wording
    step = report._wording.grid_step
    last = radii[-1] if radii[-1] > step * (1 + GRID_SLACK) else 2 * step
    shown = _between(report.distance_curve, step, last)
    edges = [_across(point["eps"] / last) for point in shown] + [_across(1)]

    def stairs(values: list[float]) -> list[tuple[float, float]]:
        return [(edge, height(value)) for value, *ends in zip(values, edges, edges[1:]) for edge in ends]

    low, high = (stairs([point["interval"][end] for point in shown]) for end in (0, 1))
    return Chart(
        title=f"Accuracy against {wording.size_name}, in {wording.title}",
        axis=wording.axis(),
        points=stairs([point["robust_accuracy"] for point in shown]),
        ticks=[(_across(eps / last), report._wording.spelt(eps, short=True)) for eps in (0, *radii)],
        whiskers=[],
        band=high + low[::-1],
        band_name="the 95% interval",
        lower=[] if report.safe_distance is None else stairs([point["proved_accuracy"] or 0 for point in shown]),
        floor=[] if report.estimated_distance is None else stairs([point["estimated_floor"] for point in shown]),
    )


def _between(curve: list[CurvePoint], first: float, last: float) -> list[CurvePoint]:
    """Return the part of the curve from `first` to `last`, beginning with the point that holds at `first`."""
    reached = [point for point in curve if point["eps"] <= first * (1 + GRID_SLACK)]
    later = [point for point in curve[len(reached) :] if point["eps"] <= last]
    return [reached[-1] | {"eps": first}, *later]


def against_eps(report: Results) -> Chart:
    largest = report.by_radius[-1]["eps"] or 1
    places = [_across(0.94 * entry["eps"] / largest) for entry in report.by_radius]
    points = [(place, height(entry["robust_accuracy"])) for place, entry in zip(places, report.by_radius)]
    ticks = [(_across(0), "0")]
    for place, name in zip(places, report.settings["eps"]):
        if place - ticks[-1][0] > 36:
            ticks.append((place, report._wording.tick(name)))
    whiskers = [(p, height(e["interval"][0]), height(e["interval"][1])) for p, e in zip(places, report.by_radius)]
    start = _across(0), height(report.clean_accuracy + (report.clean_rejected or 0))
    floors = [height(entry.get("estimated_floor", entry["robust_accuracy"])) for entry in report.by_radius]
    lower = list(zip(places, floors))
    band = [start, *points, *reversed(lower)] if lower != points else []
    size = report._wording.size_name
    return Chart(f"Accuracy against {size}", size, [start, *points], ticks, whiskers, band, "the estimated range")
