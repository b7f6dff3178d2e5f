"""Every prover has this interface, and gives these answers."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from jostle.spaces.ball import Ball


class NoProof(Exception):
    """Something in the model, the threat or the goal is not understood. The message names it."""


@dataclass(frozen=True)
class Verdicts:
    proved: Tensor  # It has one boolean for each input.
    points: Tensor  # Each input has a counter-example or a good start, or else NaN.


class Prover(Protocol):
    def margins(self, points: Tensor, labels: Tensor) -> Tensor:
        """Return the margins of what was read from the model. They are positive where the goal is met."""

    def decide(self, region: Ball, labels: Tensor, seconds: float) -> Verdicts:
        """Spend up to `seconds` on each input. With 0, try only cheap bounds and cheap counter-examples."""
