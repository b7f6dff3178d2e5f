"""The runs that a descent is made of."""

import math
from dataclasses import dataclass, replace
from enum import Enum


class Origin(Enum):
    """Where a run starts."""

    CLEAN = "clean"
    FAR = "far"  # in noise, from which it closes in. That finds what has no slope near the input
    BEST = "best"  # the best point so far for its rival


@dataclass(frozen=True, kw_only=True)
class DescentRound:
    """One run for each of the rival classes that seem nearest."""

    origin: Origin
    steps: int
    rivals: int = 1
    within: float | None = None  # times the least estimate of the distance, for a rival to be run toward
    any_rival: bool = False  # the run follows whichever classes lead, and is credited to the one it ends at
    softness: float = 0.0  # of the ReLUs' slopes, at first
    last: bool = False  # it takes short steps, and ends just past the boundary


def _exploring(steps: int, within: float | None = None, softness: float = 0) -> DescentRound:
    return DescentRound(origin=Origin.FAR, steps=steps, within=within, any_rival=True, softness=softness)


_OPENING = DescentRound(origin=Origin.CLEAN, steps=3, rivals=9)

QUICK = (
    _OPENING,
    _exploring(25, softness=0.3),
    DescentRound(origin=Origin.BEST, steps=15, rivals=3, within=1.4, softness=0.1),
    DescentRound(origin=Origin.BEST, steps=25, within=1.15, last=True),
)
STANDARD = (
    _OPENING,
    _exploring(25, softness=0.4),
    _exploring(30, softness=0.15),
    DescentRound(origin=Origin.FAR, steps=15, rivals=9, softness=0.3),
    DescentRound(origin=Origin.BEST, steps=12, rivals=4, within=1.4, softness=0.15),
    DescentRound(origin=Origin.FAR, steps=30, rivals=2, within=1.6, softness=0.25),
    _exploring(30, within=1.6),
    DescentRound(origin=Origin.BEST, steps=25, rivals=2, within=1.15),
    DescentRound(origin=Origin.BEST, steps=30, within=1.15, last=True),
)
THOROUGH = (
    *STANDARD[:-1],
    *(DescentRound(origin=Origin.FAR, steps=40, rivals=9, within=3, softness=soft) for soft in (0, 0.2)),
    *(_exploring(60, within=2, softness=soft) for soft in (0, 0.1, 0.3) * 2),
    *(DescentRound(origin=Origin.FAR, steps=60, rivals=2, within=1.4, softness=soft) for soft in (0, 0.15) * 2),
    DescentRound(origin=Origin.BEST, steps=80, rivals=3, within=1.2),
    DescentRound(origin=Origin.BEST, steps=120, within=1.15, last=True),
)
_EXTRA = 2  # queries of a run, beside its steps


def fitted(rounds: tuple[DescentRound, ...], rivals: int, budget: int) -> tuple[DescentRound, ...]:
    """With fewer and shorter runs, if the budget would end before the last."""

    def cost(plan: tuple[DescentRound, ...]) -> int:
        return sum((one.steps + _EXTRA) * min(one.rivals, rivals) for one in plan)

    rounds = next((plan for plan in (rounds, STANDARD) if cost(plan) <= min(budget, cost(rounds))), QUICK)
    if (share := budget / cost(rounds)) >= 1:
        return rounds
    return tuple(
        replace(one, rivals=math.ceil(one.rivals * share / 2), steps=math.ceil(one.steps * share)) for one in rounds
    )
