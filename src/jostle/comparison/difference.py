"""How one run differs from another, input by input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jostle.comparison.statistics import ALPHA, paired_interval, sign_test

CLEAN = "clean"
DISTANCE = "distance"  # the figure of a run with no radius
SAME_DISTANCE = 0.01  # distances closer than this share of the larger are a tie: a search finds them no better


@dataclass(frozen=True)
class Difference:
    """A run against the first one, in one figure.

    Attributes:
        run, figure: Their names.
        lost, gained: The indices of the inputs that got worse, and better. For a random model, by half or more.
        losses, gains: How many the test counts. For a random model, an input counts by the change in its chance.
        change, interval: Gains less losses, as a share of the inputs; and its 95% interval.
        p_value: Of the exact two-sided sign test, which for accuracies is McNemar's.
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


def chance_steps(before: Sequence[float], after: Sequence[float]) -> list[float]:
    return [new - old for old, new in zip(before, after, strict=True)]


def distance_steps(before: Sequence[float], after: Sequence[float]) -> list[float]:
    """1 where the nearest example is now farther, -1 where it is nearer, and 0 for a tie."""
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
