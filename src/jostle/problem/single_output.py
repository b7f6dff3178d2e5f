"""Settle from the labels what a threshold on a model's single output means."""

from dataclasses import replace

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.goals import Threshold
from jostle.goals.raw_scores import ScoreThreshold, raw_score
from jostle.models.card import card_of
from jostle.problem.problem import Problem
from jostle.problem.trials import MOST_INPUTS, CleanSample

_CLEARLY_ORDERED = 0.7  # the share of pairs of a yes and a no that must lie the same way round
_STATE_THE_SIDE = (
    "Pass output='similarity' if the model says yes above the threshold, or output='distance' if it says yes below."
)


def with_output_settled(problem: Problem) -> Problem:
    """Return the problem with the side of a raw score, or with a logit that the labels confirm, filled in."""
    output = problem.options.output
    if not problem.source.count:
        return problem
    if isinstance(problem.goal, ScoreThreshold) and output == "score":
        return replace(problem, goal=replace(problem.goal, yes_below=_yes_lies_below(problem, problem.goal)))
    if isinstance(problem.goal, Threshold) and output is None and _labels_confirm_a_logit(problem, problem.goal):
        note = "The model's single output was read as a logit: the labels follow the threshold on its sigmoid exactly."
        return replace(problem, options=replace(problem.options, output="logits"), notes=[*problem.notes, note])
    return problem


def _yes_lies_below(problem: Problem, goal: ScoreThreshold) -> bool:
    if problem.labels is None:
        if goal.targeted:
            raise InputError(f"With a target and no labels, nothing shows which side is yes. {_STATE_THE_SIDE}")
        return False  # Crossing the threshold is a success from either side.
    sample = _of_both_classes(problem, problem.labels)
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


def _labels_confirm_a_logit(problem: Problem, goal: Threshold) -> bool:
    """Being more accurate is no proof, since a threshold is often moved off the most accurate one on purpose."""
    labels = problem.labels
    if labels is None or labels.unique().tolist() != [0, 1]:
        return False
    if card_of(problem.model).output is not None:
        return False
    first = CleanSample.of(problem.source, None, most=1).answers(problem.model, problem.options)
    if first is None or not first.single_output:
        return False
    sample = _of_both_classes(problem, labels)
    answers = sample.answers(problem.model, problem.options)
    if answers is None or not answers.guessed_logit:
        return False
    as_a_score = ScoreThreshold(threshold=goal.probability)
    truth = labels[sample.index]
    logit_fits = torch.equal(goal.predictions(answers).cpu(), truth)
    score_fits = torch.equal(as_a_score.predictions(answers).cpu(), truth)
    return logit_fits and not score_fits


def _of_both_classes(problem: Problem, labels: Tensor) -> CleanSample:
    """Take as many of a rare class as of a common one."""
    members = [(labels == label).nonzero()[: MOST_INPUTS // 2, 0] for label in labels.unique()[:2]]
    return CleanSample.at(problem.source, labels, torch.cat(members))
