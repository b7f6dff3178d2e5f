"""What an evaluation is asked to do."""

from dataclasses import dataclass
from typing import NamedTuple

from jostle.threat import Threat


class Heat(NamedTuple):
    """One round of gradient runs, for the (input, rival class) pairs that are still in the race."""

    reach: float  # a pair qualifies if the margin left is under this share of the margin already gained
    rivals: int  # the most for one input
    steps: int
    restarts: int = 0  # beside the run that goes on from the best point


@dataclass(frozen=True)
class Effort:
    budget: int  # for each radius, unless the user gives one
    heats: tuple[Heat, ...]
    audit: int  # queries without gradients, for the closest survivors
    audited: float  # their share of the survivors


EFFORTS = {
    "quick": Effort(3_000, (Heat(0.6, 3, 8), Heat(0.15, 2, 24, 1)), 100, 0.1),
    "standard": Effort(
        20_000, (Heat(1.5, 4, 8), Heat(0.4, 3, 20, 2), Heat(0.15, 2, 50, 5), Heat(0.05, 2, 100, 12)), 500, 0.15
    ),
    "thorough": Effort(
        100_000, (Heat(4, 9, 15, 1), Heat(1, 5, 30, 6), Heat(0.3, 3, 80, 20), Heat(0.1, 2, 150, 80)), 4_000, 0.25
    ),
}


@dataclass(frozen=True)
class Plan:
    threats: tuple[Threat, ...]  # one for each radius, smallest first
    effort: Effort
    budget: int  # for one input, over all radii
    seed: int
    targeted: bool
    arrays: bool  # a plain callable is given numpy arrays
    batch_size: int | None
    output: str | None
