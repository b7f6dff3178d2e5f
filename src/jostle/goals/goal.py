"""Every goal derives from the usual one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from jostle.goals.aim import Aim
from jostle.goals.answers import Answers, ReplyForm


@dataclass(frozen=True)
class Goal:
    """The usual goal is met if the highest score is not the true class's, or is the target's.

    Another goal overrides `scores`, to rewrite a reply so that the usual rule gives its verdict. Attacks see only
    those scores, so each of them serves every goal. A *reference* holds each input's truth, or else its target.
    """

    name: ClassVar[str] = "misclassify"
    targeted: bool = False

    def scores(self, answers: Answers, reference: Tensor) -> Tensor:
        return answers.scores

    def labels(self, reference: Tensor) -> Tensor:
        """Return the column of those scores to leave, or to reach."""
        return reference

    def predictions(self, answers: Answers) -> Tensor:
        """Return the model's answers in the form of the truth, which they replace where none was given."""
        return answers.scores.nan_to_num().argmax(1)

    def abstentions(self, answers: Answers) -> Tensor:
        return answers.scores.new_zeros(len(answers.scores)).bool()

    def require_fit(self, answers: Answers) -> None:
        """Refuse a model on which this goal could not take effect."""

    @property
    def reply_form(self) -> ReplyForm:
        return ReplyForm()

    def chance(self, classes: int) -> float:
        """Return the accuracy of guessing."""
        return 1 / classes

    def describe(self) -> str:
        """Return the goal in words for the report, unless it is the usual one."""
        return ""

    def taken_for(self, answers: Tensor) -> Tensor:
        """Return the classes that the highest columns of this goal's scores stand for."""
        return answers

    def caption(self, truth: Tensor, answer: int, names: Sequence[str]) -> tuple[str, str]:
        """Return what an input is, and what it was taken for."""
        return class_name(int(truth), names), class_name(answer, names)

    @property
    def aim(self) -> Aim:
        return Aim.REACH if self.targeted else Aim.LEAVE

    def margin(self, answers: Answers, reference: Tensor) -> Tensor:
        """Return a margin that is positive exactly where the model is fooled, and NaN for an unusable reply."""
        return self.aim.margin(self.scores(answers, reference), self.labels(reference))

    def is_right(self, answers: Answers, truth: Tensor) -> Tensor:
        return (replace(self, targeted=False).margin(answers, truth) <= 0) & ~self.abstentions(answers)


def class_name(index: int, names: Sequence[str]) -> str:
    return names[index] if 0 <= index < len(names) else str(index)
