"""Goals work on a model's replies once those have been read."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_OVERRULING_LEAD = 1e-4  # This is far above float32's rounding, and far below any lead that the scores show.
_SOFTNESS = 2.0  # The temperature is this share of the margin that is left. Below 3.6, its bias hides no success.


@dataclass(frozen=True)
class ReplyForm:
    no_answer: int | str | None = None  # The model abstains by giving this label.
    tags: bool = False  # If true, each score is its own yes or no.
    listed: int = 0  # A row of so many whole numbers lists the highest classes.
    raw: bool = False  # If true, the numbers are taken as they are, and never as probabilities or labels.


@dataclass(frozen=True)
class Answers:
    """There is one row for each query. An unusable reply has NaN in all its scores."""

    scores: Tensor  # They are on a logit scale, and the model's own decision leads, if it has one.
    plain_scores: Tensor  # These ignore that decision.
    probabilities: Tensor | None = None  # They are exactly as the model gave them.
    abstained: Tensor | None = None  # It is given if the model's labels can say so.
    labels_only: bool = False
    shown: int | None = None  # A reply holds so many scores, if not all.
    single_output: bool = False  # The model gave one number, from which the scores of two classes were made.
    guessed_logit: bool = False  # That number was taken for a logit only because it is no probability.


def slight_lead(top: Tensor, doubt: Tensor) -> Tensor:
    """Return a score just above `top`. More `doubt` gives a smaller lead, so that a search can still climb."""
    return top + _OVERRULING_LEAD * top.abs().clamp(min=1) * (0.1 + 1 / (1 + doubt))


def led_by(scores: Tensor, decisions: Tensor) -> Tensor:
    """Return scores whose highest is the decision."""
    top, winner = scores.max(1, keepdim=True)
    raised = slight_lead(top, doubt=top - scores.gather(1, decisions[:, None]))
    overruled = F.one_hot(decisions, scores.shape[1]).bool() & (winner != decisions[:, None])
    return torch.where(overruled, raised, scores)


def signed_by(logits: Tensor, decisions: Tensor) -> Tensor:
    """Return the tags' logits, changed so that they are above zero exactly where the decision is yes."""
    sign = decisions.to(logits.dtype) * 2 - 1
    raised = slight_lead(torch.zeros_like(logits), doubt=logits.abs())
    return torch.where(sign * logits <= 0, sign * raised, logits)


def with_gradient_of(value: Tensor, source: Tensor) -> Tensor:
    """Return `value`, with the gradient of `source`. This is the straight-through estimator."""
    return value.detach() + (source - source.detach()).to(value.dtype)


def smooth_maximum(terms: Tensor, against: Tensor) -> Tensor:
    """Return each row's highest term, with a gradient that takes in all terms that must fall below `against`.

    A step that lowered only the highest would raise the next, and the search would zigzag between them.
    """
    highest = terms.amax(1, keepdim=True)
    if not terms.requires_grad:
        return highest
    temperature = _SOFTNESS * (highest - against).detach().abs() + 1e-9
    weights = (terms.detach() / temperature).softmax(1)
    return with_gradient_of(highest, (weights * terms).sum(1, keepdim=True))
