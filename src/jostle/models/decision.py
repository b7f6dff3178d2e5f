"""A model's own decision, for models that have one beside their scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError

NO_ANSWER = -(2**20)  # the position of the label by which a model abstains
_INVERTED_AGREEMENT = 0.9  # of the decisions, for scores to be read upside down


@dataclass(frozen=True)
class Decided:
    """What an adapter returns when the model says both. The labels judge, and the scores only guide the search."""

    scores: Any  # an array with a row for each input
    labels: Any  # an array with the model's own class value for each input, or a row of 0 and 1 for its tags


@dataclass(frozen=True)
class Vocabulary:
    """The values that a model's labels take. Without `classes`, they are positions."""

    classes: tuple[Any, ...] = ()
    no_answer: int | str | None = None

    @property
    def numbered(self) -> bool:
        """Whether a label that is a number may differ from its position."""
        return bool(self.classes) and all(str(value).isdecimal() for value in self.classes)

    def positions(self, labels: Any) -> Tensor:
        values = np.asarray(labels)
        distinct, inverse = np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)
        known = {_spelling(value): position for position, value in enumerate(self.classes)}
        positions = torch.tensor([self._position(_spelling(value), known) for value in distinct.tolist()])
        return positions[torch.from_numpy(inverse.reshape(values.shape))]

    def _position(self, value: str, known: dict[str, int]) -> int:
        if value in known:
            return known[value]
        if value.isdecimal() and not self.classes:
            return int(value)
        if self.no_answer is not None and value == str(self.no_answer):
            return NO_ANSWER
        raise InputError(
            f"The model answered {value[:60]!r}, which is not among its known classes. List the values that it "
            "answers with, in the order of its scores: --classes (class_names= in Python). If it means no answer, "
            "give it as reject."
        )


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
