"""If a model may abstain, a success must be both wrong and accepted."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.goals.answers import Answers, ReplyForm, slight_lead, smooth_maximum, with_gradient_of
from jostle.goals.goal import Goal


@dataclass(frozen=True)
class Reject(Goal):
    name: ClassVar[str] = "reject"
    label: int | str = -1  # It is a column of the scores, or a label that has none.

    def scores(self, answers: Answers, reference: Tensor) -> Tensor:
        """Abstaining sides with the defender: it counts for the true class, or against the target."""
        scores, column = self._of_classes(answers), reference[:, None]
        rejection = self._rejection(answers)
        if self.targeted:
            return torch.maximum(scores, rejection).scatter(1, column, scores.gather(1, column))
        guards = torch.cat([scores.gather(1, column), rejection], 1)
        rival = scores.scatter(1, column, -math.inf).amax(1, keepdim=True)
        return scores.scatter(1, column, smooth_maximum(guards, against=rival))

    def predictions(self, answers: Answers) -> Tensor:
        return self._of_classes(answers).nan_to_num().argmax(1)

    def abstentions(self, answers: Answers) -> Tensor:
        if self._column(answers) is not None and not answers.labels_only:
            return answers.scores.nan_to_num().argmax(1) == int(self.label)
        return super().abstentions(answers) if answers.abstained is None else answers.abstained

    def require_fit(self, answers: Answers) -> None:
        if self._column(answers) is None and answers.abstained is None:
            raise InputError(
                f"reject is {self.label!r}, but the model has scores for the classes 0 to "
                f"{answers.scores.shape[1] - 1} and no label of its own, so it could never say that. Give the index "
                "of the score that means no answer, or have the model return labels."
            )

    @property
    def reply_form(self) -> ReplyForm:
        return ReplyForm(no_answer=self.label)

    def describe(self) -> str:
        return f"the answer {self.label} is no success"

    def _column(self, answers: Answers) -> int | None:
        has_score = isinstance(self.label, int) and 0 <= self.label < answers.scores.shape[1]
        return int(self.label) if has_score else None

    def _of_classes(self, answers: Answers) -> Tensor:
        """The column for no answer is made the lowest, so that no attack takes it for a rival."""
        scores, column = answers.scores, self._column(answers)
        if column is None:
            return scores
        lowest = scores.amin(1, keepdim=True).detach()
        return torch.where(torch.arange(scores.shape[1], device=scores.device) == column, lowest, scores)

    def _rejection(self, answers: Answers) -> Tensor:
        scores, column = answers.scores, self._column(answers)
        if answers.labels_only and answers.abstained is not None:
            return answers.abstained[:, None].to(scores.dtype)
        if column is not None:
            return scores[:, column, None]
        if answers.abstained is None:  # This is a stand-in that cannot abstain. The model most likely wants confidence.
            return scores.logsumexp(1, keepdim=True)
        top = scores.topk(2, 1).values
        refusing = slight_lead(top[:, :1], doubt=top[:, :1] - top[:, 1:])
        refusing = with_gradient_of(refusing, scores.logsumexp(1, keepdim=True))
        return torch.where(answers.abstained[:, None], refusing, scores.amin(1, keepdim=True).detach() - 1)
