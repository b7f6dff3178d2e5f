"""Find where a run is worse than the first: in its main figure, on clean inputs, or along the rest of its curve.

The test of the main figure is two-sided at ALPHA, so it calls an equal model worse in at most half that share of
comparisons. The other figures share the other half, however many they are.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from jostle.comparison.difference import CLEAN, DISTANCE, Difference, chance_steps, difference, distance_steps
from jostle.comparison.run import Run
from jostle.comparison.statistics import ALPHA, chance_of_such_a_loss, loss_scores
from jostle.domains.arrays.radius import spelt

Steps = Sequence[float]  # for each input, a change from -1 to 1
_MOST_POINTS = 200  # at which a whole curve is tested


def steps_by_figure(first: Run, run: Run) -> dict[str, list[float]]:
    """Return the changes in each figure that is always shown. Clean accuracy comes first, and the main figure last."""
    steps = {CLEAN: chance_steps(first.clean, run.clean)}
    if first.distances is not None and run.distances is not None:
        return steps | {DISTANCE: distance_steps(first.distances, run.distances)}
    pairs = zip(first.robust.items(), run.robust.values())
    return steps | {robust_figure(radius): chance_steps(before, after) for (radius, before), after in pairs}


def robust_figure(radius: str) -> str:
    return f"robust, {radius}"


def significant_losses(first: Run, run: Run, counted: Sequence[int]) -> list[Difference]:
    """Return the figures in which `run` is significantly worse. Of the rest of the curve, only the worst is given."""
    (_, clean), *between, (main_figure, main_steps) = steps_by_figure(first, run).items()
    curve = dict(between)
    if first.distances is not None and run.distances is not None:
        curve = _steps_along_the_curve(first.distances, run.distances)
    main = difference(run.name, main_figure, main_steps, counted)
    losses = [main] if main.worse else []
    groups = [group for group in ({CLEAN: clean}, curve) if group]
    for group in groups:
        if (loss := _worst_if_significant(run.name, group, counted, ALPHA / 2 / len(groups))) is not None:
            losses.append(loss)
    return losses


def _steps_along_the_curve(before: Sequence[float], after: Sequence[float]) -> dict[str, list[float]]:
    """Return the changes in accuracy at radii that are spread evenly through the distances of both runs."""
    old, new = np.array(before), np.array(after)
    directions = np.array(distance_steps(before, after))
    pooled = np.concatenate([old, new])
    found: NDArray[np.float64] = pooled[(pooled > 0) & np.isfinite(pooled)]
    if not found.size:
        return {}
    radii = np.unique(np.quantile(found, np.linspace(0, 1, _MOST_POINTS), method="lower"))
    return {robust_figure(spelt(eps)): (directions * ((old > eps) != (new > eps))).tolist() for eps in radii.tolist()}


def _worst_if_significant(
    run: str, group: Mapping[str, Steps], counted: Sequence[int], level: float
) -> Difference | None:
    """Return the figure with the clearest loss, if chance gives such a loss in any of them less often than `level`."""
    steps = np.array(list(group.values()), dtype=np.float32)[:, counted]
    figure = list(group)[int(loss_scores(steps).argmax())]
    worst = difference(run, figure, group[figure], counted)
    on_its_own = worst.p_value / 2  # one-sided
    if worst.losses <= worst.gains or on_its_own >= level:
        return None
    # The chance is at most the sum of each figure's own, which settles clear cases without any drawing.
    if on_its_own * len(group) < level or chance_of_such_a_loss(steps) < level:
        return worst
    return None
