"""A model's own decision, for models that have one beside their scores."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Decided:
    """What an adapter returns when the model says both. The labels judge, and the scores only guide the search."""

    scores: Any  # an array with a row for each input
    labels: Any  # an array with the model's own class value for each input
