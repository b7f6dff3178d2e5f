"""Each score is its own yes or no, and one wrong tag is a success."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.errors import InputError
from jostle.goals.answers import Answers, ReplyForm, signed_by
from jostle.goals.goal import Goal, class_name
from jostle.goals.threshold import logit, require_scores


@dataclass(frozen=True)
class MultiLabel(Goal):
    name: ClassVar[str] = "multi_label"
    threshold: float | None = None  # Without it, the model's own decision counts, or else a half.

    def scores(self, answers: Answers, reference: Tensor) -> Tensor:
        """Column 0 stands for all being right. Each tag is a rival, which leads by how wrong it is."""
        logits = self._logits(answers)
        if reference.shape[1] != logits.shape[1]:
            raise InputError(f"y has {reference.shape[1]} tags for each input, and the model has {logits.shape[1]}.")
        wrongness = F.pad(logits * (1 - 2 * reference), (1, 0))
        return torch.where(logits.isnan().any(1, keepdim=True), torch.nan, wrongness)

    def labels(self, reference: Tensor) -> Tensor:
        return reference.new_zeros(len(reference))

    def predictions(self, answers: Answers) -> Tensor:
        return (self._logits(answers) > 0).long()

    def require_fit(self, answers: Answers) -> None:
        if self.threshold is not None:
            require_scores(answers)

    @property
    def reply_form(self) -> ReplyForm:
        return ReplyForm(tags=True)

    def chance(self, classes: int) -> float:
        return float(0.5**classes)

    def describe(self) -> str:
        cut = "" if self.threshold is None else f", with yes above a probability of {self.threshold:g}"
        return f"one wrong tag is a success{cut}"

    def taken_for(self, answers: Tensor) -> Tensor:
        """Return the tag that is most wrong, or -1 if all are right."""
        return answers - 1

    def caption(self, truth: Tensor, answer: int, names: Sequence[str]) -> tuple[str, str]:
        tag = class_name(answer - 1, names)
        return (tag, f"not {tag}") if truth[answer - 1] else (f"not {tag}", tag)

    def _logits(self, answers: Answers) -> Tensor:
        if self.threshold is None:
            return signed_by(answers.scores, answers.scores > 0)
        probabilities = answers.plain_scores.sigmoid() if answers.probabilities is None else answers.probabilities
        return signed_by(answers.plain_scores - logit(self.threshold), probabilities > self.threshold)
