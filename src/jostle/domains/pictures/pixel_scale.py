"""Settle from a model's answers on clean inputs whether it takes 8-bit data from 0 to 1, or from 0 to 255.

Given 0 to 1, a model of 0 to 255 sees only black, and answers almost alike for every input. Given 0 to 255, a model of
0 to 1 is often still accurate, but its scores lie far apart. Labels, where there are any, count for more than either.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.goals import Goal
from jostle.goals.answers import Answers
from jostle.goals.raw_scores import ScoreThreshold
from jostle.models.adapters.estimators.estimator import Estimator
from jostle.models.card import card_of
from jostle.models.input_adapter import adapted
from jostle.models.options import ModelOptions, Standardisation
from jostle.problem.trials import CleanSample, may_try

_LEAST_SPREAD, _MOST_SPREAD = 0.1, 50.0  # A trained model's logits spread so far from one input to another.
_SAME_SPREAD = 10.0  # Where scores do not grow with the scale, two spreads differ by at most this factor.
_GOOD, _FAIR, _POOR = 0.9, 0.7, 0.45  # These are clean accuracies.
_SIGNIFICANT = 2.0  # A sign test on the inputs that only one scale gets right needs so many standard deviations.


class PixelScale(Enum):
    """A scale is named by the value of white."""

    UNIT = 1
    BYTES = 255

    @property
    def other(self) -> "PixelScale":
        return PixelScale.BYTES if self is PixelScale.UNIT else PixelScale.UNIT


@dataclass(frozen=True)
class _Behaviour:
    """This records what a model did with the sample on one scale."""

    scores: Tensor  # Each row's mean is taken off.
    right: Tensor | None
    varied: bool  # It gave more than one answer.

    @property
    def spread(self) -> float:
        return float(self.scores.std(0, correction=0).mean())

    @property
    def accuracy(self) -> float | None:
        return None if self.right is None else float(self.right.float().mean())

    @property
    def tells_inputs_apart(self) -> bool:
        return self.varied and self.spread >= _LEAST_SPREAD

    @property
    def is_saturated(self) -> bool:
        return self.spread > _MOST_SPREAD


@dataclass(frozen=True)
class ScaleTrial:
    """The sample is uint8, or floats from 0 to 1. `model` and `options` are those of a run that scales nothing."""

    model: Any
    options: ModelOptions
    goal: Goal
    sample: CleanSample

    @property
    def of_data(self) -> PixelScale:
        return PixelScale.UNIT if self.sample.x.is_floating_point() else PixelScale.BYTES

    def options_for(self, scale: PixelScale) -> ModelOptions:
        """Return options under which the model gets values on this scale, as floats if it is a module or a function."""
        if card_of(self.model).arrays:
            return replace(self.options, scale=scale.value / self.of_data.value)
        if scale is self.of_data is PixelScale.UNIT:
            return self.options
        scaling = Standardisation(mean=(0.0,), std=(float(self.of_data.value),), shape=(), factor=scale.value)
        return replace(self.options, standardise=scaling)

    def settle(self) -> tuple[ModelOptions, str]:
        """Return the options for the run, and a note if they change what a module or a function gets."""
        is_function = not card_of(self.model).arrays
        # Each scale is tried at most once, and a function may first be tried with the bytes as they are.
        if not may_try((3 if is_function else 2) * len(self.sample.x)):
            return self.options, ""
        as_bytes = self._behaviour(self.options) if is_function and self.of_data is PixelScale.BYTES else None
        if as_bytes is not None:
            scale = self._choose(PixelScale.BYTES, as_bytes)
            return (self.options, "") if scale is PixelScale.BYTES else (self.options_for(scale), _note(scale))
        # An estimator was most likely fitted on just such an array as it is given.
        usual = self.of_data if isinstance(self.model, Estimator) else PixelScale.UNIT
        behaviour = self._behaviour(self.options_for(usual))
        if behaviour is None:
            return self.options if is_function else self.options_for(usual), ""
        scale = self._choose(usual, behaviour)
        options = self.options_for(scale)
        return options, "" if options.standardise is None else _note(scale)

    def options_for_floats(self, byte_scale: bool) -> ModelOptions | None:
        """Return options under which uint8 data gets the same answers as floats from 0 to 255, if there are any."""
        if self.options.standardise is not None or self.options.scale is not None:
            return self.options
        if card_of(self.model).arrays:
            return self.options_for(PixelScale.BYTES if byte_scale else PixelScale.UNIT)
        if not may_try(3 * len(self.sample.x)):
            return self.options
        as_given = self._behaviour(self.options)
        for scale in (PixelScale.BYTES, PixelScale.UNIT):
            as_floats = self._behaviour(self.options_for(scale))
            if as_floats is not None and (as_given is None or _alike(as_given.scores, as_floats.scores)):
                return self.options_for(scale)
        return None

    def _choose(self, usual: PixelScale, first: _Behaviour) -> PixelScale:
        if self._needs_no_second_trial(usual, first):
            return usual
        second = self._behaviour(self.options_for(usual.other))
        if second is None:
            return usual
        unit, in_bytes = (first, second) if usual is PixelScale.UNIT else (second, first)
        if _alike(in_bytes.scores, unit.scores) or _alike(in_bytes.scores, 255 * unit.scores):
            return usual  # The scale changes no decision.
        if usual is PixelScale.BYTES:
            verdict = _prefers_unit(unit, in_bytes)
        else:
            verdict = _prefers_bytes(unit, in_bytes, is_fitted=isinstance(self.model, Estimator))
        if verdict is None:
            raise self._cannot_tell()
        return usual.other if verdict else usual

    def _needs_no_second_trial(self, usual: PixelScale, first: _Behaviour) -> bool:
        """Spare a model that plainly works the values outside its range."""
        if usual is PixelScale.BYTES or not first.tells_inputs_apart:
            return False
        enough = _GOOD if card_of(self.model).arrays else _POOR
        return first.accuracy is None or first.accuracy >= enough

    def _behaviour(self, options: ModelOptions) -> _Behaviour | None:
        model, x = self.model, self.sample.x
        if card_of(model).arrays:
            model = adapted(model, tuple(x.shape[1:]), x.dtype, byte_scale=False, scale=options.scale)
        answers = self.sample.answers(model, options)
        if answers is None:
            return None
        scores = answers.plain_scores.nan_to_num().double().cpu()
        if not self.goal.reply_form.tags:
            scores = scores - scores.mean(1, keepdim=True)
        try:
            self.goal.require_fit(replace(answers, guessed_logit=False))
        except InputError:
            return None  # The run raises this again, with nothing left to choose.
        predictions = self.goal.predictions(answers)
        return _Behaviour(scores, self._right(answers), varied=bool((predictions != predictions[:1]).any()))

    def _right(self, answers: Answers) -> Tensor | None:
        if self.sample.truth is None:
            return None
        right = self.goal.is_right(answers, self.sample.truth.to(answers.scores.device)).cpu()
        side_is_open = isinstance(self.goal, ScoreThreshold) and self.options.output == "score"
        return ~right if side_is_open and right.float().mean() < 0.5 else right

    def _cannot_tell(self) -> InputError:
        if self.of_data is PixelScale.BYTES:
            fix = (
                "For 0 to 255, pass bounds=(0, 255), and x in the dtype that the model takes. For 0 to 1, pass "
                "x / 255 with levels=256, and divide eps by 255."
            )
        else:
            fix = "For 0 to 1, pass --bounds 0,1. For 0 to 255, pass --bounds 0,255, and give eps on that scale."
        return InputError(
            "The data has 8 bits, and the model's answers on clean inputs do not settle whether it takes values from "
            f"0 to 1 or from 0 to 255. {fix}"
        )


def _note(scale: PixelScale) -> str:
    return f"The model got floats from 0 to {scale.value}, as its answers on clean inputs called for."


def _prefers_bytes(unit: _Behaviour, in_bytes: _Behaviour, is_fitted: bool) -> bool | None:
    """Say whether to leave the scale of 0 to 1, or return None if that cannot be told.

    Faint scores alone are evidence only for a model that is known to be fitted, since an untrained one has them too.
    """
    is_faint = unit.spread < _LEAST_SPREAD and in_bytes.varied
    sees_only_black = is_faint and not unit.varied
    is_suspect = (sees_only_black or (is_faint and is_fitted)) and not in_bytes.is_saturated
    if unit.right is None or in_bytes.right is None:
        return None if is_suspect else False
    before, after = float(unit.right.float().mean()), float(in_bytes.right.float().mean())
    gained, lost = _gained_and_lost(unit.right, in_bytes.right)
    clearly_better = _is_significant(gained, lost)
    if sees_only_black and (clearly_better or after == 1):
        return True
    # Adversarial examples are misread on the right scale, and any other scale may well undo them.
    may_be_adversarial = before == 0 or (unit.tells_inputs_apart and before < _POOR)
    if may_be_adversarial or after < _POOR:
        return False
    if clearly_better or (is_faint and gained > lost + 1 and after >= _FAIR):
        return True
    # One answer for all may be the more accurate, if that class is common.
    holds_up = after >= _FAIR if sees_only_black else after >= before
    return None if is_suspect and holds_up else False


def _prefers_unit(unit: _Behaviour, in_bytes: _Behaviour) -> bool | None:
    """Say whether to leave the scale of 0 to 255, or return None if that cannot be told."""
    gained = lost = 0
    if unit.right is not None and in_bytes.right is not None:
        gained, lost = _gained_and_lost(in_bytes.right, unit.right)
    may_be_adversarial = in_bytes.accuracy == 0 and not unit.tells_inputs_apart
    if _is_significant(gained, lost) and unit.varied and not may_be_adversarial:
        return True
    if not unit.tells_inputs_apart or _is_significant(lost, gained):
        return False
    if unit.is_saturated:
        if in_bytes.spread > _SAME_SPREAD * unit.spread:
            return False
        # A tree is sure of its answers on any scale, so only the labels can choose.
        return None if gained == lost else gained > lost
    # The model works on both scales, and the labels do not clearly favour one.
    if gained > lost and in_bytes.is_saturated:
        return True
    if lost > gained and not in_bytes.is_saturated:
        return False
    return None


def _gained_and_lost(before: Tensor, after: Tensor) -> tuple[int, int]:
    return int((after & ~before).sum()), int((before & ~after).sum())


def _is_significant(gained: int, lost: int) -> bool:
    return gained > 0 and gained - lost >= _SIGNIFICANT * math.sqrt(gained + lost)


def _alike(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one, other, rtol=0, atol=1e-4 * float(one.abs().max()))
