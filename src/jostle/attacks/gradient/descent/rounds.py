"""A descent is made of rounds. Each effort has its own list of them."""

import math
from dataclasses import dataclass, replace
from enum import Enum


class DescentStart(Enum):
    CLEAN = "clean"
    FAR = "far"  # The run closes in from noise, which finds what has no slope near the input.
    BEST = "best"  # The run goes on from the best point so far for its rival.


@dataclass(frozen=True, kw_only=True)
class DescentRound:
    """A round has one run for each of the rival classes that seem nearest."""

    start: DescentStart
    steps: int
    rivals: int = 1
    within: float | None = None  # A rival gets a run only within so many times the least estimate of the distance.
    any_rival: bool = False  # The run follows whichever classes lead, and is credited to the one that it ends at.
    softness: float = 0.0  # The ReLUs' slopes are so soft at first.
    is_trial: bool = False  # The model counts as curved unless this run agrees with those before it.
    where_curved: bool = False  # The round is left out if the model does not count as curved.
    as_last_resort: bool = False  # Only the inputs that nothing has fooled yet get the run.
    last: bool = False  # The run takes short steps, and ends just past the boundary.


def _exploring(steps: int, within: float | None = None, softness: float = 0) -> DescentRound:
    return DescentRound(start=DescentStart.FAR, steps=steps, within=within, any_rival=True, softness=softness)


_OPENING = DescentRound(start=DescentStart.CLEAN, steps=3, rivals=9)

SURVEY = (
    DescentRound(start=DescentStart.CLEAN, steps=3, rivals=3),
    DescentRound(start=DescentStart.BEST, steps=20, within=1.15, last=True),
    replace(_exploring(30), as_last_resort=True),
)
QUICK = (
    _OPENING,
    _exploring(25, softness=0.3),
    DescentRound(start=DescentStart.BEST, steps=15, rivals=3, within=1.4, softness=0.1),
    DescentRound(start=DescentStart.BEST, steps=25, within=1.15, last=True),
)
STANDARD = (
    _OPENING,
    replace(_exploring(25, softness=0.4), is_trial=True),
    replace(_exploring(30, softness=0.15), where_curved=True),
    DescentRound(start=DescentStart.FAR, steps=15, rivals=9, softness=0.3, where_curved=True),
    DescentRound(start=DescentStart.BEST, steps=12, rivals=4, within=1.4, softness=0.15),
    DescentRound(start=DescentStart.FAR, steps=30, rivals=2, within=1.6, softness=0.25, where_curved=True),
    replace(_exploring(30, within=1.6), where_curved=True),
    DescentRound(start=DescentStart.BEST, steps=25, rivals=2, within=1.15),
    DescentRound(start=DescentStart.BEST, steps=30, within=1.15, last=True),
)
THOROUGH = (
    *(replace(one, where_curved=False) for one in STANDARD[:-1]),
    *(DescentRound(start=DescentStart.FAR, steps=40, rivals=9, within=3, softness=soft) for soft in (0, 0.2)),
    *(_exploring(60, within=2, softness=soft) for soft in (0, 0.1, 0.3) * 2),
    *(DescentRound(start=DescentStart.FAR, steps=60, rivals=2, within=1.4, softness=soft) for soft in (0, 0.15) * 2),
    DescentRound(start=DescentStart.BEST, steps=80, rivals=3, within=1.2),
    DescentRound(start=DescentStart.BEST, steps=120, within=1.15, last=True),
)
_EXTRA = 2  # A run takes so many queries beside its steps.


def fitted(rounds: tuple[DescentRound, ...], rivals: int, budget: int) -> tuple[DescentRound, ...]:
    """Return the rounds, with fewer and shorter runs if the budget would end before the last."""

    def cost(plan: tuple[DescentRound, ...]) -> int:
        return sum((one.steps + _EXTRA) * min(one.rivals, rivals) for one in plan)

    if cost(rounds) > budget:
        rounds = STANDARD if cost(STANDARD) <= budget else QUICK
    if (share := budget / cost(rounds)) >= 1:
        return rounds
    return tuple(
        replace(one, rivals=math.ceil(one.rivals * share / 2), steps=math.ceil(one.steps * share)) for one in rounds
    )
