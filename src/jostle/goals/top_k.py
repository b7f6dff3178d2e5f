"""An answer is right if the true class is among the k highest."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.goals.aim import rival_scores
from jostle.goals.answers import Answers, ReplyForm, smooth_maximum
from jostle.goals.goal import Goal


@dataclass(frozen=True)
class TopK(Goal):
    name: ClassVar[str] = "top_k"
    k: int = 5

    def scores(self, answers: Answers, reference: Tensor) -> Tensor:
        """No rival scores higher than the k-th of them, so one beats the label only if k do."""
        scores, column = answers.scores, reference[:, None]
        own, rivals = scores.gather(1, column), rival_scores(scores, reference)
        top, leaders = rivals.topk(self.k, 1)
        if self.targeted:
            return torch.minimum(rivals, top[:, -1:]).scatter(1, column, own)
        # A rival needs k - 1 others with it. The leaders have each other, and any other takes the last one's place.
        allies = top[:, None, :-1].expand(-1, scores.shape[1], -1)
        teams = torch.cat([allies, torch.minimum(scores, top[:, -1:].detach())[..., None]], 2)
        teams = teams.scatter(1, leaders[..., None].expand_as(teams[:, : self.k]), top[:, None].expand(-1, self.k, -1))
        against = -own.repeat_interleave(scores.shape[1], 0)
        weakest = -smooth_maximum(-teams.flatten(0, 1), against)
        return weakest.view_as(scores).scatter(1, column, own)

    def require_fit(self, answers: Answers) -> None:
        shown = 1 if answers.labels_only and answers.shown is None else answers.shown
        if shown is not None and shown < self.k:
            raise InputError(
                f"top_k is {self.k}, but a reply shows only the top {shown}. Lower it, or have the model return more."
            )
        if self.k >= answers.scores.shape[1]:
            raise InputError(
                f"top_k is {self.k} of {answers.scores.shape[1]} classes, so no answer is wrong. Lower it."
            )

    @property
    def reply_form(self) -> ReplyForm:
        return ReplyForm(listed=self.k)

    def chance(self, classes: int) -> float:
        return self.k / classes

    def describe(self) -> str:
        return f"right means among the top {self.k}"
