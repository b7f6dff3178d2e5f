"""Read whatever a model returns as one row of class scores per input, on a logit scale."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.errors import InputError, ModelError, one_of
from jostle.models import decision
from jostle.models.replies import DECISION, Parts, choose_part

KINDS = ("logits", "probabilities", "labels")
MOST_CLASSES = 100_000


class ScoreReader:
    """Settles what the outputs mean from the first replies, unless it was told."""

    def __init__(self, kind: str | None = None, named_classes: int = 0, wanted_part: str | None = None) -> None:
        self.kind = kind and one_of("output", kind, KINDS)
        self.guessed = kind is None
        self.named_classes, self.wanted_part = named_classes, wanted_part
        self.part: str | None = None  # of the reply, that holds the scores
        self.columns = 0
        self.classes = max(2, named_classes)  # for labels: as many as have been seen
        self.precision = torch.finfo(torch.float32).eps
        self.orientation, self.shift = 1, 0.0  # bring the scores in line with the model's own decisions
        self.overruled = False  # whether a decision has been seen to differ from the highest score

    def scores_in(self, parts: Parts, truth: Tensor | None = None) -> Tensor:
        """The part that holds the scores, as it came. The true classes, if known, help to find it."""
        if self.part not in parts:
            self.part = choose_part(parts, self.wanted_part, truth)
        return parts[self.part]

    def read(self, parts: Parts) -> Tensor:
        """Scores, with a row of NaN wherever the reply is unusable. Gradients pass through."""
        first = not self.columns
        scores = self._on_logit_scale(self.scores_in(parts))
        return self._judged_by(parts[DECISION][:, 0], scores, first) if DECISION in parts else scores

    def needs_more(self, raw: Tensor) -> bool:
        """A few single outputs between 0 and 1 could as well be logits as probabilities."""
        return (
            self.kind is None and raw.shape[1] == 1 and len(raw) < 16 and _in_unit_range(raw) and not _are_labels(raw)
        )

    def __str__(self) -> str:
        if self.kind == "labels":
            return "labels"
        if self.columns == 1:
            return f"one {'logit' if self.kind == 'logits' else 'probability'}, of the second of two classes"
        return f"{self.kind} of {self.columns} classes, of which the highest is the answer"

    def _on_logit_scale(self, raw: Tensor) -> Tensor:
        if not self.columns:
            self._settle(raw.detach())
        if raw.shape[1] != self.columns:
            raise ModelError(f"The model returned {self.columns} columns at first and now {raw.shape[1]}.")
        values = raw if raw.dtype == torch.float64 else raw.float()
        if self.kind != "logits":
            self._reconsider(values.detach())
        if self.kind == "labels":
            return self._one_hot(values[:, 0] if self.columns == 1 else _winners(values))
        if self.columns == 1:
            values = torch.cat([torch.zeros_like(values) if self.kind == "logits" else 1 - values, values], 1)
        if self.kind == "probabilities":
            return _logarithm(values)
        return values if values.sum().isfinite() else _finite_logits(values)

    def _judged_by(self, decisions: Tensor, scores: Tensor, first: bool) -> Tensor:
        if decisions.max() >= scores.shape[1]:
            raise InputError(
                f"The model answered {int(decisions.max())}, and has scores for {scores.shape[1]} classes. List the "
                "values that it answers with, in the order of its scores: --classes (class_names= in Python)."
            )
        usable = ~scores[:, 0].isnan()
        self.overruled |= bool(((scores.argmax(1) != decisions) & usable).any())
        if first and self.overruled:
            self.orientation = decision.orientation(scores[usable], decisions[usable], self.kind == "probabilities")
            self.shift = decision.threshold_shift(self.orientation * scores[usable], decisions[usable])
        if not self.orientation:
            return F.one_hot(decisions, scores.shape[1]).to(scores.dtype)
        aligned = self.orientation * scores
        aligned[:, -1] -= self.shift
        return decision.led_by(aligned, decisions)

    def _settle(self, raw: Tensor) -> None:
        self.columns = raw.shape[1]
        self.classes = max(self.classes, self.columns) if self.columns == 1 else self.columns
        if raw.is_floating_point():
            self.precision = torch.finfo(raw.dtype).eps
        if self.kind is None:
            self.kind = _likely_kind(raw)
        scored = max(2, self.columns)
        if self.named_classes not in (0, scored) and (self.columns > 1 or self.kind != "labels"):
            raise InputError(
                f"There are {self.named_classes} class names, and the model has scores for {scored} classes. "
                "Give one name for each, in the model's order, with no header."
            )

    def _reconsider(self, values: Tensor) -> None:
        finite = values.nan_to_num(0, 0, 0)
        if _in_unit_range(finite) if self.kind == "probabilities" else self.columns > 1 or _are_labels(finite):
            return
        seen = f"ranges from {finite.min():.3g} to {finite.max():.3g}"
        if self.kind == "labels" and _are_labels(finite.abs()):
            raise _negative_label(finite)
        if not self.guessed:
            raise InputError(f"output says {self.kind}, but the model's output {seen}. Correct it, or leave it out.")
        if self.columns > 1:
            self.kind = "logits"  # the predicted classes so far are the same either way
        elif self.kind == "labels" and self.classes == 2 and _in_unit_range(finite):
            self.kind = "probabilities"
        else:
            raise InputError(
                f"The model's single output looked like {self.kind} at first, but now {seen}. "
                "Say what it is: output='logits'."
            )

    def _one_hot(self, labels: Tensor) -> Tensor:
        usable = labels.isfinite() & (labels >= 0) & (labels < MOST_CLASSES)
        index = torch.where(usable, labels, 0).long()
        self.classes = max(self.classes, int(index.max()) + 1)
        return torch.where(usable[:, None], F.one_hot(index, self.classes).float(), math.nan)


def _likely_kind(raw: Tensor) -> str:
    finite = raw[raw.isfinite().all(1)].double()
    if not len(finite):
        return "logits"
    if raw.shape[1] > 1:
        sums_to_one = bool(((finite.sum(1) - 1).abs() < 0.051).all())
        return "probabilities" if sums_to_one and _in_unit_range(finite) else "logits"
    if _are_labels(finite):
        return "labels"
    if _are_labels(finite + 1) or not raw.is_floating_point():
        raise _negative_label(finite)
    return "probabilities" if _in_unit_range(finite) else "logits"


def _negative_label(values: Tensor) -> InputError:
    return InputError(
        f"The model's single output holds whole numbers, {values.min():g} among them, so it could be labels or a "
        "logit. Number its classes from 0; or, if the sign is the answer, say output='logits'."
    )


def _winners(values: Tensor) -> Tensor:
    return torch.where(values.isnan().any(1), math.nan, values.argmax(1))


def _are_labels(values: Tensor) -> bool:
    return bool(((values % 1 == 0) & (values >= 0)).all())


def _in_unit_range(values: Tensor) -> bool:
    least, most = values.aminmax()
    return bool((least >= 0) & (most <= 1 + 1e-2))


def _logarithm(probabilities: Tensor) -> Tensor:
    # Zero goes below the logarithm of every positive number, and passes no NaN to the gradient.
    positive = probabilities > 0
    floor = -750.0 if probabilities.dtype == torch.float64 else -105.0
    logarithm = torch.where(positive, torch.where(positive, probabilities, 1).log(), floor)
    return torch.where(probabilities.isfinite().all(1, keepdim=True), logarithm, math.nan)


def _finite_logits(logits: Tensor) -> Tensor:
    """Minus infinity rules a class out, which is legitimate. NaN and plus infinity spoil the row."""
    lowest = torch.where(logits.isfinite(), logits, math.inf).amin(1, keepdim=True).detach()
    logits = torch.where(logits == -math.inf, lowest - 100, logits)
    return torch.where(logits.isfinite().all(1, keepdim=True), logits, math.nan)
