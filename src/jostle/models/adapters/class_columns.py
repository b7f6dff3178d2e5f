"""Replies with one column for each of a model's classes."""

from typing import Any

import numpy as np


def scores_each_class(scores: Any, classes: tuple[Any, ...]) -> bool:
    """For two classes, one column will do."""
    columns = np.size(scores) // len(scores)
    return bool(columns == len(classes) or (columns == 1 and len(classes) == 2))


def one_hot(labels: Any, classes: tuple[Any, ...]) -> Any:
    return (np.reshape(labels, (-1, 1)) == np.array(classes)).astype(np.float32)
