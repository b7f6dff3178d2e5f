"""What the user's options ask of a strategy."""

from collections.abc import Sequence
from dataclasses import dataclass

from jostle.attacks.protocol import Method
from jostle.evaluation.schedule import Schedule
from jostle.evaluation.strategies.proving import Proving


@dataclass(frozen=True)
class StrategyOptions:
    schedule: Schedule
    further_attacks: Sequence[Method]
    has_surrogates: bool
    proving: Proving | None  # It is None if nothing is to be proved.
