"""Every form of a comparison shares these tables. The first row of each holds its headings."""

import math
import statistics
from collections.abc import Sequence

from jostle.comparison.difference import CLEAN, ComparedRuns, Difference, robust_figure
from jostle.comparison.run import Run

Table = list[list[str]]


def title(comparison: ComparedRuns) -> str:
    return f"{comparison.runs[0].headline}, on {len(comparison.counted):,} inputs"


def mean(chances: Sequence[float], counted: Sequence[int]) -> float:
    return statistics.fmean(chances[index] for index in counted)


def points(share: float) -> str:
    """Write a share in percentage points, with more digits where one would round a small change to nothing."""
    return "0.0" if abs(share) < 5e-6 else f"{100 * share:+.{1 if abs(share) >= 5e-4 else 3}f}"


def interval(one: Difference) -> str:
    return " to ".join(map(points, one.interval))


def p_value(one: Difference) -> str:
    return "<0.001" if one.p_value < 0.001 else f"{one.p_value:.3f}"


def figures(run: Run, counted: Sequence[int]) -> dict[str, str]:
    cells = {"Clean": f"{mean(run.clean, counted):.1%}"}
    if run.distances is not None:
        return cells | {"Median distance": _distance(statistics.median(run.distances[index] for index in counted))}
    return cells | {f"Robust, {radius}": f"{mean(chances, counted):.1%}" for radius, chances in run.robust.items()}


def of_runs(comparison: ComparedRuns) -> Table:
    runs, counted = comparison.runs, comparison.counted
    rows = [[run.name, *figures(run, counted).values(), run.verdict, run.model] for run in runs]
    return [["Run", *figures(runs[0], counted), "Measurement", "Model"], *rows]


def of_differences(comparison: ComparedRuns) -> Table:
    headings = [f"Against {comparison.runs[0].name}", "Points", "95% interval", "p", "Lost", "Gained"]
    rows = []
    for one in comparison.differences:
        counts = f"{one.losses:,}", f"{one.gains:,}"
        rows.append([f"{one.run}: {one.figure}", points(one.change), interval(one), p_value(one), *counts])
    return [headings, *rows]


def of_inputs(comparison: ComparedRuns, indices: Sequence[int]) -> Table:
    runs, figure = comparison.runs, comparison.difference.figure
    rows = [
        [runs[0].titles[index], runs[0].classes[index], *(_state(run, index, figure) for run in runs)]
        for index in indices
    ]
    return [["Input", "Class", *(run.name for run in runs)], *rows]


def changed_inputs(comparison: ComparedRuns) -> dict[str, list[int]]:
    """Return, under headings, the inputs that changed from the first run to the last in the figure that decides."""
    deciding = comparison.difference
    figure = "" if deciding == comparison.differences[-1] else f"; {deciding.figure}"
    kinds = {"Lost": deciding.lost, "Gained": deciding.gained}
    return {f"{name} ({len(indices):,}{figure})": indices for name, indices in kinds.items() if indices}


def _distance(distance: float) -> str:
    return "unbroken" if math.isinf(distance) else f"{distance:.4g}"


def _state(run: Run, index: int, figure: str) -> str:
    if run.distances is not None:
        return _distance(run.distances[index]) if run.distances[index] else "wrong"
    robust = {robust_figure(radius): chances for radius, chances in run.robust.items()}
    chance = (run.clean if figure == CLEAN else robust[figure])[index]
    if 0 < chance < 1:
        return f"{chance:.0%} right"
    if figure == CLEAN:
        return "right" if chance else "wrong"
    if chance:
        return "robust"
    return "broken" if run.clean[index] else "wrong"
