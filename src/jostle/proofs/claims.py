"""What a prover says."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from jostle.spaces.ball import Ball


class NoProof(Exception):
    """Something in the model, the threat or the goal is not understood. The message names it."""


@dataclass(frozen=True)
class Verdicts:
    proved: Tensor  # bool, one for each input
    points: Tensor  # shaped like the inputs: a counter-example or a good start, and NaN where there is none


class Prover(Protocol):
    def margins(self, points: Tensor, labels: Tensor) -> Tensor:
        """By the extracted model: positive where the goal is met. The caller compares the signs with the model's."""

    def decide(self, region: Ball, labels: Tensor, seconds: float) -> Verdicts:
        """`seconds` is the limit for each input; with 0, only cheap bounds and cheap counter-examples."""
