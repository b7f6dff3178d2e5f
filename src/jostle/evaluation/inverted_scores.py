"""Notice a model whose lowest score, and not its highest, is its answer."""

from jostle.evaluation.context import ShardContext
from jostle.goals import Goal, Threshold, TopK

_LEAST_INPUTS = 4
_LEAST_ACCURACY = 0.6  # of the lowest score
_LEAST_GAIN = 0.4  # over the accuracy of the highest


def inverted_scores(context: ShardContext) -> str:
    """Return the evidence in words, or nothing if there is none. It costs no queries."""
    outcomes, goal = context.outcomes, context.plan.goal
    has_scores = context.oracle.state.reading.kind != "labels"
    if context.batch.truth is None or type(goal) not in (Goal, Threshold, TopK) or not has_scores:
        return ""
    scores, truth = outcomes.clean_scores[outcomes.usable], outcomes.truth[outcomes.usable]
    if len(truth) < _LEAST_INPUTS:
        return ""
    by_lowest = float((scores.argmin(1) == truth).float().mean())
    by_highest = float((scores.argmax(1) == truth).float().mean())
    if by_lowest < max(_LEAST_ACCURACY, by_highest + _LEAST_GAIN):
        return ""
    return f"The lowest score matches the label for {by_lowest:.0%} of {len(truth)} clean inputs."
