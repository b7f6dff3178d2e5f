"""A goal says what counts as fooled."""

from jostle.goals.aim import Aim
from jostle.goals.goal import Goal
from jostle.goals.multi_label import MultiLabel
from jostle.goals.raw_scores import LowestWins, ScoreThreshold
from jostle.goals.reject import Reject
from jostle.goals.threshold import Threshold
from jostle.goals.top_k import TopK

# Run folders store goals under these names.
GOALS: dict[str, type[Goal]] = {
    goal.name: goal for goal in (Goal, LowestWins, MultiLabel, Reject, ScoreThreshold, Threshold, TopK)
}

__all__ = ["GOALS", "Aim", "Goal", "MultiLabel", "Reject", "Threshold", "TopK"]
