"""Settle from the labels what a threshold on a model's single output means."""

from dataclasses import replace

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.goals import Threshold
from jostle.goals.raw_scores import ScoreThreshold, raw_score
from jostle.models.card import card_of
from jostle.problem.problem import Problem
from jostle.problem.trials import MOST_INPUTS, CleanSample, may_try

_CLEARLY_ORDERED = 0.7  # This share of the pairs of a yes and a no must lie the same way round.
_WIDEST_COSINE = 1.01
_STATE_THE_SIDE = (
    "Pass output='similarity' if the model says yes above the threshold, or output='distance' if it says yes below."
)


def with_output_settled(problem: Problem) -> Problem:
    """Return the problem with the side of a raw score, or with a logit that the clean answers show, filled in."""
    output = problem.options.output
    if not problem.source.count:
        return problem
    if isinstance(problem.goal, ScoreThreshold) and output == "score":
        return replace(problem, goal=replace(problem.goal, yes_below=_yes_lies_below(problem, problem.goal)))
    if isinstance(problem.goal, Threshold) and output is None and _is_a_logit(problem, problem.goal):
        note = "The model's single output was read as a logit, and threshold as a probability. If not: --output score."
        return replace(problem, options=replace(problem.options, output="logits"), notes=[*problem.notes, note])
    return problem


def _yes_lies_below(problem: Problem, goal: ScoreThreshold) -> bool:
    if problem.labels is None:
        if goal.targeted:
            raise InputError(f"With a target and no labels, nothing shows which side is yes. {_STATE_THE_SIDE}")
        return False  # Crossing the threshold is a success from either side.
    sample = _of_both_classes(problem, problem.labels)
    if not may_try(len(sample.x)):
        return False
    answers = sample.answers(problem.model, problem.options)
    if answers is None or not answers.single_output:
        return False
    scores = raw_score(answers).cpu()
    usable = scores.isfinite()
    yes, no = scores[usable & (sample.truth == 1)], scores[usable & (sample.truth == 0)]
    has_both = len(yes) > 0 and len(no) > 0
    # Each yes is compared with each no, or else with the threshold.
    leads = yes[:, None] - no if has_both else torch.cat([yes - goal.threshold, goal.threshold - no])
    share_above = float((leads.sign().mean() + 1) / 2)
    if share_above >= _CLEARLY_ORDERED:
        return False
    # With one class, a distance looks the same as a similarity whose threshold is set badly.
    if has_both and 1 - share_above >= _CLEARLY_ORDERED:
        return True
    raise InputError(
        f"The labels do not show on which side of {goal.threshold:g} the score means yes. {_STATE_THE_SIDE}"
    )


def _is_a_logit(problem: Problem, goal: Threshold) -> bool:
    """Return whether the model's single output is shown to be a logit, by the labels or by its range.

    A cosine stays within 1, and a distance on one side of zero. Other numbers count as logits, unless the threshold on
    the raw number makes under half the mistakes of both its sign and the threshold on its sigmoid.
    """
    if card_of(problem.model).output is not None or not may_try(1 + min(MOST_INPUTS, problem.source.count)):
        return False
    first = CleanSample.of(problem.source, None, most=1).answers(problem.model, problem.options)
    if first is None or not first.single_output:
        return False
    labels = problem.labels
    sample = CleanSample.of(problem.source, None) if labels is None else _of_both_classes(problem, labels)
    answers = sample.answers(problem.model, problem.options)
    if answers is None or not answers.guessed_logit:
        return False
    scores = raw_score(answers).cpu()
    has_the_range = bool((scores < 0).any() and (scores > 0).any() and (scores.abs() > _WIDEST_COSINE).any())
    if sample.truth is None:
        return has_the_range
    readings = goal.predictions(answers).cpu(), scores > 0, scores > goal.probability
    wrong_by_sigmoid, wrong_by_sign, wrong_as_it_is = (int((one != sample.truth).sum()) for one in readings)
    if wrong_by_sigmoid == 0 < wrong_as_it_is and len(sample.truth.unique()) == 2:
        return True
    is_raw_better = 2 * wrong_as_it_is < min(wrong_by_sigmoid, wrong_by_sign)
    return has_the_range and not is_raw_better


def _of_both_classes(problem: Problem, labels: Tensor) -> CleanSample:
    """Take as many of a rare class as of a common one."""
    members = [(labels == label).nonzero()[: MOST_INPUTS // 2, 0] for label in labels.unique()[:2]]
    return CleanSample.at(problem.source, labels, torch.cat(members))
