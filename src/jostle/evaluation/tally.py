"""Which attacks ran, and which inputs each of them won."""

from dataclasses import dataclass
from enum import Enum

from jostle.engine.objectives import Objective, Smallest, WithinRadius
from jostle.evaluation.measurements import Measurement, sets_by_name, summed


class Family(Enum):
    """These are jostle's own attacks, in the order tried. The value is the name in `report.broken_by`."""

    PGD = "pgd"
    CANDIDATES = "candidates"
    GRADIENT = "gradient"
    BPDA = "through"
    SURROGATE = "surrogate"
    PROVER = "prover"
    GUIDED = "guided"
    ENUMERATION = "enumeration"
    COVER = "cover"
    SCORES = "scores"
    LABELS = "labels"


OWN_NAMES = [family.value for family in Family]
WITHOUT_OWN_GRADIENT = Family.BPDA, Family.SCORES, Family.LABELS
LEAST_WINS_TO_ACCUSE = 5
# Other attacks must win this share of what gradients left, to speak against the gradient. With no radius, every input
# is at its boundary, so they win far more often.
_TELLING_SHARE = {WithinRadius: 0.15, Smallest: 0.3}


@dataclass
class Tally(Measurement):
    wins: dict[str, set[int]] = sets_by_name()  # There is an entry for each family that ran.
    further_wins: dict[str, set[int]] = sets_by_name()  # These are the same for the attacks that the user added.
    outlasted_gradient: int = summed()
    survivors: int = summed()

    def ran(self, family: Family) -> bool:
        return family.value in self.wins

    def won_by(self, *families: Family) -> set[int]:
        return {index for family in families for index in self.wins.get(family.value, ())}

    def telling_wins(self, objective: Objective) -> float:
        """Return how many inputs other attacks must win after the gradient attacks, to speak against the gradient."""
        return max(LEAST_WINS_TO_ACCUSE, _TELLING_SHARE[type(objective)] * self.outlasted_gradient)
