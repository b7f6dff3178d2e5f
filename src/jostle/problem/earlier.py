"""The examples of an earlier run, as candidates for another."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EarlierExamples:
    points: Any  # These are in any form that `candidates=` takes.
    sample: list[int] | None  # If that run took only some inputs, these are their places in the whole data.
