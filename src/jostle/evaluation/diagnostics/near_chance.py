"""Notice a model that is hardly better than guessing, and whether its lowest score is its answer."""

import math
from dataclasses import dataclass

from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, first_said
from jostle.evaluation.stage import Diagnostic
from jostle.goals import Goal
from jostle.goals.threshold import Threshold
from jostle.goals.top_k import TopK

_NEAR = 0.03, 0.1  # Accuracy is near chance within two standard errors of it, which are held between these.
_LEAST_INPUTS = 4
# The lowest score must be so accurate, and so much more accurate than the highest.
_LEAST_ACCURACY, _LEAST_GAIN = 0.6, 0.4


@dataclass
class InvertedScores(Measurement):
    inverted_scores: str = first_said()  # This is the evidence in words.

    holds_at_every_radius = True


def _compare_with_the_lowest_score(context: StageContext) -> None:
    outcomes, goal = context.outcomes, context.plan.goal
    has_scores = context.oracle.state.reading.kind != "labels"
    if context.batch.truth is None or type(goal) not in (Goal, Threshold, TopK) or not has_scores:
        return
    scores, truth = outcomes.clean_scores[outcomes.usable], outcomes.truth[outcomes.usable]
    if len(truth) < _LEAST_INPUTS:
        return
    by_lowest = float((scores.argmin(1) == truth).float().mean())
    by_highest = float((scores.argmax(1) == truth).float().mean())
    if by_lowest < max(_LEAST_ACCURACY, by_highest + _LEAST_GAIN):
        return
    context.measured[
        InvertedScores
    ].inverted_scores = f"The lowest score matches the label for {by_lowest:.0%} of {len(truth)} clean inputs."


def finding(facts: Facts) -> Finding | None:
    chance, (least, most) = facts.chance, _NEAR
    threshold = chance + min(most, max(least, 2 * math.sqrt(chance * (1 - chance) / facts.count)))
    one_class = facts.true_classes < 2 and facts.clean_accuracy > 0  # A rare class may well be missed more often.
    if facts.clean_accuracy > threshold or facts.unfinished or one_class:
        return None
    summary = f"Clean accuracy is {facts.clean_accuracy:.1%}, and guessing would give {chance:.1%}."
    advice = "Check the order of the classes, the normalisation, and the layout and range of the inputs."
    if facts.measured[InvertedScores].inverted_scores:
        summary = f"{summary} {facts.measured[InvertedScores].inverted_scores}"
        advice = f"If the lowest score wins, pass --output distance (output='distance'). If not: {advice}"
    if facts.abstained > 1 / 2:
        advice = f"The model gives no answer for {facts.abstained:.0%} of the clean inputs, so it is of little use."
    numbers = {"clean_accuracy": facts.clean_accuracy, "chance": chance}
    return Finding("near_chance", "inconclusive", summary, advice, numbers)


DIAGNOSTIC = Diagnostic(finding, probe=_compare_with_the_lowest_score)
