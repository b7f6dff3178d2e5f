"""What a run is asked to do, apart from the stages that do it."""

from dataclasses import dataclass

from jostle.engine.objectives import Objective
from jostle.engine.verifiers import MajorityRule
from jostle.evaluation.schedule import EFFORTS, Schedule
from jostle.goals import Goal
from jostle.models.options import ModelOptions
from jostle.threats import Threat


@dataclass(frozen=True, kw_only=True)
class Plan:
    threats: tuple[Threat, ...]  # There is one for each radius, smallest first.
    goal: Goal
    objective: Objective
    options: ModelOptions
    budget: int  # One input may have so many queries, over all radii.
    seed: int
    majority_rule: MajorityRule
    reserve: int = 0  # So many of the budget are kept for checks on the model and on written files.
    prove: bool | float | None = None  # This is as the user gave it.
    schedule: Schedule = EFFORTS["standard"]
