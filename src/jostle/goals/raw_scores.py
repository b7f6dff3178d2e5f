"""These goals serve outputs that are neither logits nor probabilities, such as cosines and distances."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.goals.answers import Answers, ReplyForm
from jostle.goals.goal import Goal


@dataclass(frozen=True)
class ScoreThreshold(Goal):
    """The model returns one raw number, which is compared with the threshold as it is. The threshold itself is no."""

    name: ClassVar[str] = "score_threshold"
    threshold: float = 0.0
    yes_below: bool = False

    def scores(self, answers: Answers, reference: Tensor) -> Tensor:
        """The threshold is the score of no, so that rounding is judged at the size of the model's own number."""
        score = raw_score(answers)
        no_and_yes = torch.stack([torch.full_like(score, self.threshold), score], 1)
        no_and_yes = torch.where(score.isnan()[:, None], torch.nan, no_and_yes)
        return -no_and_yes if self.yes_below else no_and_yes

    def predictions(self, answers: Answers) -> Tensor:
        score = raw_score(answers)
        return (score < self.threshold if self.yes_below else score > self.threshold).long()

    def require_fit(self, answers: Answers) -> None:
        if not answers.single_output:
            raise InputError(
                f"output says that threshold is compared with one raw number, and the model returns "
                f"{answers.scores.shape[1]} for each input. Return only that number, or leave output out."
            )

    @property
    def reply_form(self) -> ReplyForm:
        return ReplyForm(raw=True)

    def describe(self) -> str:
        return f"yes {'below' if self.yes_below else 'above'} a score of {self.threshold:g}"


@dataclass(frozen=True)
class LowestWins(Goal):
    """The model returns a distance or a cost for each class, and its answer is the class with the lowest."""

    name: ClassVar[str] = "lowest_wins"

    def scores(self, answers: Answers, reference: Tensor) -> Tensor:
        return -answers.plain_scores

    def predictions(self, answers: Answers) -> Tensor:
        return answers.plain_scores.nan_to_num().argmin(1)

    def require_fit(self, answers: Answers) -> None:
        if answers.single_output:
            raise InputError("The model returns one distance. Pass threshold=, the distance below which it says yes.")
        if answers.shown is not None:
            raise InputError("output='distance' needs a finite distance for every class, and the reply has gaps.")

    @property
    def reply_form(self) -> ReplyForm:
        return ReplyForm(raw=True)

    def describe(self) -> str:
        return "the lowest score is the answer"


def raw_score(answers: Answers) -> Tensor:
    """Return each reply's single output, which the reader has put beside a zero."""
    return answers.plain_scores[:, 1] - answers.plain_scores[:, 0]
