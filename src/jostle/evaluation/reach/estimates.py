"""The distances that the measurements have estimated, by input."""

from dataclasses import dataclass
from statistics import median

from jostle.evaluation.measurements import Measurement, Measurements, PerInput, input_set, per_input
from jostle.evaluation.tally import Family, Tally

_REFUTED_REACH = 1.5  # Scores are not believed if they put a typical input that labels broke beyond so many radii.


@dataclass
class Reach(Measurement):
    """Gradients would have to go so far for an example. The unit is the radius, or with no radius that of eps."""

    reach_by_scores: PerInput = per_input()
    reach_by_labels: PerInput = per_input()
    far_from_linear: set[int] = input_set()

    @property
    def scores_are_linear(self) -> bool:
        """This is true if probes found the scores to be linear at most of the inputs that they measured."""
        return len(self.far_from_linear) < len(self.reach_by_scores) / 2


def labels_refute_scores(measured: Measurements) -> bool:
    """Return true if the attack on labels breaks inputs that the scores had put far out of reach."""
    by_scores = measured[Reach].reach_by_scores
    fallen = [by_scores[index] for index in measured[Tally].won_by(Family.LABELS) & by_scores.keys()]
    return bool(fallen) and median(fallen) > _REFUTED_REACH
