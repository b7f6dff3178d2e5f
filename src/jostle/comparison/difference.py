"""Measure how a run differs from the first, input by input, and find the figures in which it is worse.

The test of the main figure is two-sided at ALPHA, so it calls an equal model worse in at most half that share of
comparisons. The other figures share the other half, however many they are.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jostle.comparison.run import Run
from jostle.comparison.statistics import ALPHA, chance_of_such_a_loss, loss_scores, paired_interval, sign_test
from jostle.domains.arrays.radius import spelt

CLEAN = "clean"
DISTANCE = "distance"  # This is the figure of a run with no radius.
SAME_DISTANCE = 0.01  # Distances within this share of the larger are a tie, since a search finds them no better.
Steps = Sequence[float]  # Each input has a change from -1 to 1.
_MOST_POINTS = 200  # A whole curve is tested at so many points.


@dataclass(frozen=True)
class Difference:
    """A difference sets a run against the first one, in one figure.

    Attributes:
        run, figure: Their names.
        lost, gained: The indices of the inputs that got worse, and better. For a random model, by half or more.
        losses, gains: The numbers that the test counts. For a random model, an input counts by its change in chance.
        change, interval: Gains less losses, as a share of the inputs; and its 95% interval.
        p_value: The result of the exact two-sided sign test, which for accuracies is McNemar's.
    """

    run: str
    figure: str
    lost: list[int]
    gained: list[int]
    losses: int
    gains: int
    change: float
    interval: tuple[float, float]
    p_value: float

    @property
    def significant(self) -> bool:
        return self.p_value < ALPHA

    @property
    def worse(self) -> bool:
        return self.significant and self.losses > self.gains


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ComparedRuns:
    """This is all that a comparison found. The renderers take it, and `Comparison` describes its attributes."""

    runs: list[Run]
    counted: list[int]
    differences: list[Difference]
    worse_in: list[Difference]
    outcome: str
    conclusion: str
    notes: list[str]

    @property
    def difference(self) -> Difference:
        return self.worse_in[0] if self.worse_in else self.differences[-1]


def _chance_steps(before: Sequence[float], after: Sequence[float]) -> list[float]:
    return [new - old for old, new in zip(before, after, strict=True)]


def _distance_steps(before: Sequence[float], after: Sequence[float]) -> list[float]:
    """Return 1 where the nearest example is now farther, -1 where it is nearer, and 0 for a tie."""
    pairs = zip(before, after, strict=True)
    return [0 if math.isclose(old, new, rel_tol=SAME_DISTANCE) else math.copysign(1, new - old) for old, new in pairs]


def difference(run: str, figure: str, steps: Sequence[float], counted: Sequence[int]) -> Difference:
    """`steps` holds a change from -1 to 1 for each input. A part of a step varies less than the test allows for."""
    down = math.fsum(-steps[index] for index in counted if steps[index] < 0)
    up = math.fsum(steps[index] for index in counted if steps[index] > 0)
    losses = round(down)
    gains = min(round(up), len(counted) - losses)
    return Difference(
        run=run,
        figure=figure,
        lost=[index for index in counted if steps[index] <= -0.5],
        gained=[index for index in counted if steps[index] >= 0.5],
        losses=losses,
        gains=gains,
        change=(up - down) / len(counted),
        interval=paired_interval(losses, gains, len(counted)),
        p_value=sign_test(losses, gains),
    )


def steps_by_figure(first: Run, run: Run) -> dict[str, list[float]]:
    """Return the changes in each figure that is always shown. Clean accuracy comes first, and the main figure last."""
    steps = {CLEAN: _chance_steps(first.clean, run.clean)}
    if first.distances is not None and run.distances is not None:
        return steps | {DISTANCE: _distance_steps(first.distances, run.distances)}
    pairs = zip(first.robust.items(), run.robust.values())
    return steps | {robust_figure(radius): _chance_steps(before, after) for (radius, before), after in pairs}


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
    directions = np.array(_distance_steps(before, after))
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
    on_its_own = worst.p_value / 2  # This is the one-sided p-value.
    if worst.losses <= worst.gains or on_its_own >= level:
        return None
    # The chance is at most the sum of each figure's own, which settles clear cases without any drawing.
    if on_its_own * len(group) < level or chance_of_such_a_loss(steps) < level:
        return worst
    return None
