"""A model's replies once they have been read, and what a goal needs of that reading."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_OVERRULING_LEAD = 1e-4  # far above float32's rounding, and far below any lead that the scores themselves show


@dataclass(frozen=True)
class ReplyForm:
    no_answer: int | str | None = None  # the label by which the model abstains
    tags: bool = False  # each score is its own yes or no
    listed: int = 0  # a row of this many whole numbers lists the highest classes
    raw: bool = False  # the numbers are to be taken as they are, and never as probabilities or labels


@dataclass(frozen=True)
class Answers:
    """One row for each query. An unusable reply has NaN in all its scores."""

    scores: Tensor  # on a logit scale, and led by the model's own decision if it has one
    plain_scores: Tensor  # without that decision
    probabilities: Tensor | None = None  # exactly as the model gave them
    abstained: Tensor | None = None  # if its labels can say so
    labels_only: bool = False
    shown: int | None = None  # how many scores a reply holds, if not all
    single_output: bool = False  # the model gave one number, from which the scores of two classes were made
    guessed_logit: bool = False  # that number was taken for a logit only because it is no probability


def slight_lead(top: Tensor, doubt: Tensor) -> Tensor:
    """A score just above `top`, the less so the more `doubt` there is, so that a search can still climb."""
    return top + _OVERRULING_LEAD * top.abs().clamp(min=1) * (0.1 + 1 / (1 + doubt))


def led_by(scores: Tensor, decisions: Tensor) -> Tensor:
    """Scores whose highest is the decision."""
    top, winner = scores.max(1, keepdim=True)
    raised = slight_lead(top, doubt=top - scores.gather(1, decisions[:, None]))
    overruled = F.one_hot(decisions, scores.shape[1]).bool() & (winner != decisions[:, None])
    return torch.where(overruled, raised, scores)


def signed_by(logits: Tensor, decisions: Tensor) -> Tensor:
    """For tags: logits that are above zero exactly where the decision is yes."""
    sign = decisions.to(logits.dtype) * 2 - 1
    raised = slight_lead(torch.zeros_like(logits), doubt=logits.abs())
    return torch.where(sign * logits <= 0, sign * raised, logits)


def with_gradient_of(value: Tensor, source: Tensor) -> Tensor:
    """The straight-through estimator: `value` forward, and `source` backward."""
    return value.detach() + (source - source.detach()).to(value.dtype)
