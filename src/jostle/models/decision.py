"""A model's own decision, for models that have one beside their scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.errors import InputError

_OVERRULING_LEAD = 1e-4  # far above float32's rounding, and far below any lead that the scores themselves show
_INVERTED_AGREEMENT = 0.9  # of the decisions, for scores to be read upside down


@dataclass(frozen=True)
class Decided:
    """What an adapter returns when the model says both. The labels judge, and the scores only guide the search."""

    scores: Any  # an array with a row for each input
    labels: Any  # an array with the model's own class value for each input


def class_positions(labels: Any, classes: tuple[Any, ...]) -> Tensor:
    """The position of each of the model's answers among `classes`. Without those, the answers are positions."""
    distinct, inverse = np.unique(np.asarray(labels).reshape(-1), return_inverse=True)
    known = {_spelling(value): position for position, value in enumerate(classes)}
    positions = []
    for value in map(_spelling, distinct.tolist()):
        if value not in known and (classes or not value.isdecimal()):
            raise InputError(
                f"The model answered {value[:60]!r}, which is not among its known classes. List the values that it "
                "answers with, in the order of its scores: --classes (class_names= in Python)."
            )
        positions.append(known[value] if classes else int(value))
    return torch.tensor(positions, dtype=torch.long)[torch.from_numpy(inverse)]


def _spelling(value: Any) -> str:
    whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value) if whole else value)


def orientation(scores: Tensor, decisions: Tensor, probabilities: bool) -> int:
    """1 if high scores go with the decisions, -1 if low ones do, and 0 if the scores say too little about them."""
    upright = float((scores.argmax(1) == decisions).float().mean())
    inverted = float((scores.argmin(1) == decisions).float().mean())
    if not probabilities and inverted >= _INVERTED_AGREEMENT and inverted > upright:
        return -1
    return int(upright >= 0.5 or scores.shape[1] == 2)  # with two classes, a threshold explains any disagreement


def threshold_shift(scores: Tensor, decisions: Tensor) -> float:
    """For two classes: the log-odds at which the decisions turn, if the data shows that it is not at zero."""
    if scores.shape[1] != 2:
        return 0.0
    odds = scores[:, 1] - scores[:, 0]
    noes, ayes = odds[decisions == 0], odds[decisions == 1]
    if not len(noes) or not len(ayes):
        return 0.0
    highest_no, lowest_yes = float(noes.max()), float(ayes.min())
    separated = highest_no < lowest_yes
    return (highest_no + lowest_yes) / 2 if separated and not highest_no <= 0 <= lowest_yes else 0.0


def led_by(scores: Tensor, decisions: Tensor) -> Tensor:
    """Scores whose highest is the decision. Its lead is smaller the further behind it was, so they still guide."""
    top, winner = scores.max(1, keepdim=True)
    behind = top - scores.gather(1, decisions[:, None])
    raised = top + _OVERRULING_LEAD * top.abs().clamp(min=1) * (0.1 + 1 / (1 + behind))
    overruled = F.one_hot(decisions, scores.shape[1]).bool() & (winner != decisions[:, None])
    return torch.where(overruled, raised, scores)
