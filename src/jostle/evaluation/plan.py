"""What an evaluation is asked to do."""

from dataclasses import dataclass
from typing import NamedTuple

from jostle.attacks.sprint import BEST, DIVERSE, KICKED, RANDOM
from jostle.models.options import ModelOptions
from jostle.threat import Threat


class Heat(NamedTuple):
    """One round of gradient runs, for the (input, rival class) pairs that are still in the race."""

    reach: float  # a pair qualifies if the margin left is under this share of the margin already gained
    rivals: int  # the most for one input
    steps: int
    starts: tuple[int, ...] = (BEST,)  # one for each run


@dataclass(frozen=True)
class Effort:
    budget: int  # for each radius, unless the user gives one
    heats: tuple[Heat, ...]
    wide_heats: int  # the most, for a model on which coming close foretells little
    audit: int  # queries without gradients, for some of the survivors
    audited: float  # their share


_EARLY = Heat(1.5, 4, 8), Heat(0.4, 3, 20, (BEST, DIVERSE, RANDOM))
EFFORTS = {
    "quick": Effort(3_000, (Heat(0.6, 3, 8), Heat(0.15, 2, 20, (BEST, DIVERSE, RANDOM))), 1, 30, 0.2),
    "standard": Effort(
        20_000,
        (*_EARLY, Heat(0.15, 2, 25, (DIVERSE, RANDOM) * 3), *[Heat(0.06, 1, 30, (KICKED,) * 8)] * 2),
        9,
        120,
        0.3,
    ),
    "thorough": Effort(
        100_000,
        (*_EARLY, Heat(1, 4, 25, (DIVERSE, RANDOM)), Heat(0.25, 3, 25, (DIVERSE, RANDOM) * 6))
        + (Heat(0.15, 2, 30, (KICKED,) * 4),) * 4
        + (Heat(0.05, 1, 30, (KICKED,) * 6),) * 20,
        15,
        600,
        0.5,
    ),
}


@dataclass(frozen=True)
class Plan:
    threats: tuple[Threat, ...]  # one for each radius, smallest first
    effort: Effort
    budget: int  # for one input, over all radii
    seed: int
    targeted: bool
    options: ModelOptions
