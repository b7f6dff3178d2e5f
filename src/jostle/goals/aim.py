"""An attack can try to do one of two things, and every goal is brought to one of them."""

import math
from enum import Enum

import torch
from torch import Tensor

from jostle.arrays import spread_over

_TIE = 1e-30  # A lead of zero gets a sign, because argmax gives a tie to the first class.


class Aim(Enum):
    """Make any rival beat the label, or make the label beat every rival."""

    LEAVE = 1
    REACH = -1

    @property
    def sign(self) -> int:
        """It is 1 if the attacker wants the rivals' leads to rise, and -1 if they are to fall."""
        return int(self.value)

    def margin(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return a margin that is positive exactly where the attacker has won. Classes are on the last axis."""
        column = spread_over(labels, scores).expand(*scores.shape[:-1], 1)
        rival_score, rival = scores.scatter(-1, column, -math.inf).max(-1)
        lead = rival_score - scores.gather(-1, column)[..., 0]
        lead = torch.where(lead == 0, (column[..., 0] - rival) * _TIE, lead)
        return lead if self is Aim.LEAVE else -lead

    def log_odds(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Log-odds have the order and direction of cross-entropy, but a confident model cannot underflow them."""
        odds = rival_scores(scores, labels).logsumexp(1) - pick(scores, labels)
        return odds if self is Aim.LEAVE else -odds

    def lead_of(self, rivals: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """Return one rival's lead over the label. To reach a class, no single rival will do, so return the margin."""
        return pick(scores, rivals) - pick(scores, labels) if self is Aim.LEAVE else self.margin(scores, labels)


def pick(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.gather(1, classes[:, None])[:, 0]


def rival_scores(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the scores, with each label's own at minus infinity."""
    return scores.scatter(1, labels[:, None], -math.inf)


def nearest_rivals(scores: Tensor, labels: Tensor, most: int) -> Tensor:
    """Return the other classes from the highest score down, shaped (inputs, rivals)."""
    return rival_scores(scores, labels).topk(min(most, scores.shape[1] - 1), 1).indices


def leads(scores: Tensor, labels: Tensor) -> Tensor:
    """Return every class's lead over the label. An unusable row has minus infinity."""
    return (scores - scores.gather(1, labels[:, None])).nan_to_num(-math.inf)
