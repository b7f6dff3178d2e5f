"""From the user's keywords to a goal, and from their labels to what that goal compares with."""

import math
from contextlib import suppress
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch import Tensor

from jostle.arrays import as_labels, as_tensor
from jostle.data.class_names import class_indices
from jostle.errors import InputError, whole_number
from jostle.goals import Goal, MultiLabel, Reject, Threshold, TopK
from jostle.goals.raw_scores import LowestWins, ScoreThreshold
from jostle.models.card import Card
from jostle.models.output_kinds import RAW_KINDS
from jostle.spec.keywords import GoalOptions


def build_goal(options: GoalOptions, card: Card, output: str | None = None) -> Goal:
    given = [name for name in ("goal", "reject", "top_k", "threshold") if getattr(options, name) is not None]
    if options.multi_label:
        given = ["multi_label", *(name for name in given if name != "threshold")]
        if options.target is not None:
            given.append("target")
    if len(given) > 1:
        raise InputError(f"{given[0]} and {given[1]} are different goals, and do not combine. Pass one of them.")
    goal = _for_raw_scores(output, options.threshold, given) if output in RAW_KINDS else _untargeted(options, card)
    return replace(goal, targeted=options.target is not None)


def truth_for(goal: Goal, given: Any, card: Card, count: int) -> Tensor:
    if not goal.reply_form.tags:
        truth = as_labels("y", class_indices(given, card, "The label"), count)
        _refuse_no_answer(goal, "y", truth)
        return truth
    tags = as_tensor("y", given if isinstance(given, Tensor) else np.asarray(given)).cpu()
    if tags.ndim != 2 or len(tags) != count or not ((tags == 0) | (tags == 1)).all():
        raise InputError(
            f"y has shape {tuple(tags.shape)}. With multi_label, give a row of 0 and 1 for each of the {count} inputs."
        )
    return tags.long()


def targets_for(goal: Goal, given: Any, card: Card, truth: Tensor | None, count: int) -> Tensor:
    targets = as_labels("target", class_indices(given, card, "The target"), count)
    if truth is not None and count > 1 and (targets == truth).all():
        raise InputError("target equals y for every input, so there is nothing to attack. Pass the classes to reach.")
    _refuse_no_answer(goal, "target", targets)
    return targets


def _for_raw_scores(output: str, threshold: Any, given: list[str]) -> Goal:
    """The side on which a plain "score" says yes is settled later, from the labels."""
    if given not in ([], ["threshold"]):
        raise InputError(
            f"output={output!r} does not combine with {given[0]}. Call the model in a function that returns logits, "
            "such as its scores minus your threshold, and pass output='logits'."
        )
    if threshold is None and output == "distance":
        return LowestWins()
    if not isinstance(threshold, Real) or not math.isfinite(threshold):
        raise InputError(f"output={output!r} needs threshold=, the finite number at which the answer changes.")
    return ScoreThreshold(threshold=float(threshold), yes_below=output == "distance")


def _untargeted(options: GoalOptions, card: Card) -> Goal:
    threshold = None if options.threshold is None else _probability(options.threshold, card)
    if options.goal is not None:
        return options.goal
    if options.multi_label:
        return MultiLabel(threshold=threshold)
    if threshold is not None:
        return Threshold(probability=threshold)
    if options.reject is not None:
        return Reject(label=_no_answer(options.reject, card))
    k = 1 if options.top_k is None else whole_number("top_k", options.top_k, 1)
    return Goal() if k == 1 else TopK(k=k)


def _probability(threshold: Any, card: Card) -> float:
    if not isinstance(threshold, Real) or not 0 < float(threshold) < 1:
        raise InputError(
            f"threshold is {threshold!r}. Pass a probability between 0 and 1, or add output='score' to compare a raw "
            "number with it."
        )
    if card.output == "logits":
        raise InputError(
            "threshold is a probability, and this estimator has no predict_proba. Calibrate it first, or add "
            "output='score' to compare its decision_function with the threshold."
        )
    return float(threshold)


def _no_answer(given: Any, card: Card) -> int | str:
    """Return the position of the label if it is one of the model's classes, and otherwise the label itself."""
    if isinstance(given, bool) or not isinstance(given, Integral | str):
        raise InputError(f"reject is {given!r}. Pass the class index, or the label, that means no answer.")
    label = str(given)
    with suppress(InputError):
        if card.classes or not label.lstrip("-").isdecimal():
            return int(class_indices([given], card)[0])
    return int(label) if label.lstrip("-").isdecimal() and not card.classes else label


def _refuse_no_answer(goal: Goal, name: str, labels: Tensor) -> None:
    label = goal.reply_form.no_answer
    if isinstance(label, int) and (labels == label).any():
        raise InputError(f"{name} holds {label}, which reject says is no answer. Drop those inputs, or correct reject.")
