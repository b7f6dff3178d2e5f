"""A model with two classes says yes above a given probability."""

import math
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from jostle.errors import InputError
from jostle.goals.answers import Answers, led_by
from jostle.goals.goal import Goal


@dataclass(frozen=True)
class Threshold(Goal):
    name: ClassVar[str] = "threshold"
    probability: float = 0.5

    def scores(self, answers: Answers, reference: Tensor) -> Tensor:
        shifted = answers.plain_scores - answers.plain_scores.new_tensor([0, logit(self.probability)])
        return led_by(shifted, self.predictions(answers))

    def predictions(self, answers: Answers) -> Tensor:
        """Compare the probabilities themselves. A forest's often equal the threshold, and a logarithm blurs that."""
        probabilities = answers.plain_scores.softmax(1) if answers.probabilities is None else answers.probabilities
        return (probabilities[:, 1] > self.probability).long()

    def require_fit(self, answers: Answers) -> None:
        require_scores(answers)
        if answers.guessed_logit:
            raise InputError(
                "The model's single output goes outside 0 to 1, so it could be a logit or a raw score such as a cosine "
                f"or a distance. To compare it with {self.probability:g} as it is, pass output='score'. To compare its "
                "sigmoid, pass output='logits'."
            )
        if answers.scores.shape[1] != 2:
            raise InputError(
                f"threshold is for two classes, and the model has {answers.scores.shape[1]}. If each score is its own "
                "yes or no, add multi_label=True."
            )

    def describe(self) -> str:
        return f"yes above a probability of {self.probability:g}"


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def require_scores(answers: Answers) -> None:
    if answers.labels_only:
        raise InputError(
            "threshold needs scores, and the model returns labels, which it has cut already. Leave it out. If "
            "those numbers are raw scores, pass output='score'."
        )
