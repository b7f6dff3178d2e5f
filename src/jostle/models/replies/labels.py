"""Find the classes that a model's labels stand for."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError

NO_ANSWER = -(2**20)  # A label by which the model abstains gets this position.
MOST_CLASSES = 100_000
_WHOLE_NUMBER = re.compile(r"-?\d+")
_INDEX = re.compile(r"\d{1,9}")


@dataclass(frozen=True)
class Decided:
    """Return this from a model that has both scores and labels. The labels judge, and the scores guide the search."""

    scores: Any  # This array has a row for each input.
    labels: Any  # This array has the model's own class value for each input, or a row of 0 and 1 for its tags.


@dataclass(frozen=True)
class ClassLabels:
    """This maps a model's labels to the positions of their classes. Without `classes`, a label is a position."""

    classes: tuple[Any, ...] = ()
    no_answer: int | str | None = None

    @property
    def numbered(self) -> bool:
        """Return whether a label that is a number may differ from its position."""
        return bool(self.classes) and all(str(value).isdecimal() for value in self.classes)

    @cached_property
    def by_spelling(self) -> dict[str, int]:
        return {spelling(value): position for position, value in enumerate(self.classes)}

    @cached_property
    def _takes_indices(self) -> bool:
        return not any(map(is_whole_number, self.by_spelling))

    def find(self, label: str) -> int | None:
        """Return the position of the class with this name. If no name is a number, a label may also be an index."""
        if label in self.by_spelling:
            return self.by_spelling[label]
        is_index = self._takes_indices and _INDEX.fullmatch(label) and int(label) < (len(self.classes) or MOST_CLASSES)
        return int(label) if is_index else None

    def positions(self, labels: Any) -> Tensor:
        """Return a tensor of the labels' shape. If the classes are known, each label must be one or mean no answer."""
        values = np.asarray(labels)
        distinct, inverse = np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)
        positions = torch.tensor([self._position(spelling(value)) for value in distinct.tolist()])
        return positions[torch.from_numpy(inverse.reshape(values.shape))]

    def _position(self, value: str) -> int:
        if value in self.by_spelling:
            return self.by_spelling[value]
        if value.isdecimal() and not self.classes:
            return int(value)
        if self.no_answer is not None and value == str(self.no_answer):
            return NO_ANSWER
        raise InputError(
            f"The model answered {value[:60]!r}, which is not among its known classes. List the values that it "
            "answers with, in the order of its scores: --classes (class_names= in Python). If it means no answer, "
            "give it as reject."
        )


def is_whole_number(label: str) -> bool:
    return _WHOLE_NUMBER.fullmatch(label) is not None


def spelling(value: Any) -> str:
    whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value) if whole else value)


def scores_each_class(scores: Any, classes: tuple[Any, ...]) -> bool:
    """Return whether there is a column of scores for each class. For two classes, one column will do."""
    columns = np.size(scores) // len(scores)
    return bool(columns == len(classes) or (columns == 1 and len(classes) == 2))


def one_hot(labels: Any, classes: tuple[Any, ...]) -> Any:
    return (np.reshape(labels, (-1, 1)) == np.array(classes)).astype(np.float32)
