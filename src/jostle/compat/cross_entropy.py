"""The gradient of a batch's mean cross-entropy, from one pass through the model."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.arrays import as_labels, as_tensor
from jostle.errors import InputError
from jostle.goals import Aim
from jostle.goals.answers import ReplyForm
from jostle.models.gradients.backward import NO_PATH, input_gradient
from jostle.models.gradients.source import NoGradient
from jostle.models.replies.labels import ClassLabels
from jostle.models.replies.parts import parts_of
from jostle.models.replies.reader import ScoreReader

_UNDERFLOWING_LEAD = 70  # in logits. The rivals then share a probability of 4e-31, which float32 soon loses


class CrossEntropy:
    """`labels` are class indices, or rows of class probabilities, as mixup makes."""

    def __init__(self, model: Callable[[Tensor], Any], x: Tensor, labels: Any) -> None:
        self._model, self._clean = model, x
        self._labels = _indices_or_probabilities(labels, len(x)).to(x.device, copy=True)
        self._gives_logits = False  # as a bare tensor, which needs no reading
        self.scores: Tensor | None = None  # at the last points

    def gradient(self, points: Tensor) -> Tensor:
        """It may hold NaN. The batch is never split, since batch norm may be training."""
        batch = points.detach().requires_grad_()
        with torch.enable_grad():
            reply = self._model(batch.to(self._clean.dtype).view_as(self._clean))
            scores = reply if self._gives_logits else self._read(reply)
            loss = self._loss(scores)
        self.scores = scores.detach()
        gradient = input_gradient(loss, batch)
        if gradient is None:
            raise NoGradient(NO_PATH)
        return gradient

    def _read(self, reply: Any) -> Tensor:
        """Afresh each time: an untrained model's logits can pass for probabilities."""
        reader = ScoreReader(None, 0, None, ReplyForm())
        parts = parts_of(reply, len(self._labels), ClassLabels())
        reader.scores_in(parts, self._labels if self._labels.ndim == 1 else self._labels.argmax(1))
        scores = reader.read(parts).scores
        _require_classes(self._labels, scores.shape[1])
        self._gives_logits = scores is reply
        return scores.to(self._labels.device)

    def _loss(self, scores: Tensor) -> Tensor:
        labels = self._labels
        lowest, highest = scores.detach().aminmax()
        if labels.ndim == 2 or highest.item() - lowest.item() < _UNDERFLOWING_LEAD:
            return F.cross_entropy(scores, labels)
        odds = Aim.LEAVE.log_odds(scores, labels)  # its gradient has the same direction
        return torch.where(odds < -_UNDERFLOWING_LEAD, odds, F.cross_entropy(scores, labels, reduction="none")).mean()


def _indices_or_probabilities(labels: Any, count: int) -> Tensor:
    given = as_tensor("labels", labels)
    in_rows = given.is_floating_point() and given.ndim == 2 and len(given) == count and given.shape[1] > 1
    return given if in_rows and ((given > 0) & (given < 1)).any() else as_labels("labels", given, count)


def _require_classes(labels: Tensor, classes: int) -> None:
    if labels.ndim == 2 and labels.shape[1] != classes:
        raise InputError(f"labels has probabilities for {labels.shape[1]} classes, but the model has {classes}.")
    if labels.ndim == 1 and labels.max() >= classes:
        raise InputError(f"labels holds class {int(labels.max())}, but the model has {classes} classes.")
