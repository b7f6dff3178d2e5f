"""Read whatever a model returns as one row of class scores per input, on a logit scale."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.errors import InputError, one_of

KINDS = ("logits", "probabilities", "labels")
MOST_CLASSES = 100_000
_SCORE_NAMES = ("logits", "scores", "probabilities", "probs", "output", "out")


def score_rank(name: str, floating: bool) -> int:
    """How likely a named output is to hold the class scores. Labels are the last resort."""
    words = ("output", "score", "softmax", "prob", "logit")
    return floating * (1 + max((rank + 1 for rank, word in enumerate(words) if word in name.lower()), default=0))


def unwrap(reply: Any, rows: int) -> Tensor:
    """The (rows, columns) tensor inside a reply."""
    if getattr(reply, "logits", None) is not None:
        return unwrap(reply.logits, rows)
    if isinstance(reply, Mapping):
        names = [name for name in _SCORE_NAMES if name in reply] or list(reply)
        if names[:1] != ["logits"] and len(names) != 1:
            raise InputError(
                f"The model returned a dict with the keys {list(reply)}, and it is not clear which holds the class "
                "scores. Pick it in a wrapper: lambda x: model(x)[key]."
            )
        return unwrap(reply[names[0]], rows)
    if isinstance(reply, tuple) and reply:
        batches = (part for part in reply if getattr(part, "ndim", 0))  # a leading scalar is a loss
        return unwrap(next(batches, reply[0]), rows)
    if isinstance(reply, list) and reply and getattr(reply[0], "shape", ())[:1] == (rows,) and len(reply) != rows:
        return unwrap(reply[0], rows)
    if not isinstance(reply, Tensor):
        try:
            reply = torch.from_numpy(np.array(reply))
        except (TypeError, ValueError, RuntimeError):
            raise InputError(
                f"The model returned a {type(reply).__name__} that does not hold numbers. "
                "Return class scores or class indices, or list the names it answers with in --classes."
            ) from None
    if reply.ndim == 2 and len(reply) == rows:
        return reply
    if rows == 1 and reply.ndim < 2:  # the model squeezed its batch axis away
        return reply.reshape(1, -1)
    if reply.shape[:1] != (rows,) or sum(size > 1 for size in reply.shape[1:]) > 1:
        raise InputError(
            f"The model returned shape {tuple(reply.shape)} for {rows} inputs. "
            "It must return one row of class scores for each input."
        )
    return reply.reshape(rows, -1)


class ScoreReader:
    """Settles what the outputs mean from the first replies, unless it was told."""

    def __init__(self, kind: str | None = None, classes: int = 2) -> None:
        self.kind = kind and one_of("output", kind, KINDS)
        self.guessed = kind is None
        self.columns = 0
        self.classes = max(2, classes)  # for labels: as many as have been seen
        self.precision = torch.finfo(torch.float32).eps

    def read(self, raw: Tensor) -> Tensor:
        """Scores, with a row of NaN wherever the reply is unusable. Gradients pass through."""
        if not self.columns:
            self._settle(raw.detach())
        if raw.shape[1] != self.columns:
            raise InputError(f"The model returned {self.columns} columns at first and now {raw.shape[1]}.")
        values = raw if raw.dtype == torch.float64 else raw.float()
        if self.guessed and self.kind != "logits":
            self._reconsider(values.detach())
        if self.kind == "labels" and self.columns == 1:
            return self._one_hot(values[:, 0])
        if self.columns == 1:
            values = torch.cat([torch.zeros_like(values) if self.kind == "logits" else 1 - values, values], 1)
        if self.kind == "probabilities":
            return _logarithm(values)
        return values if values.sum().isfinite() else _finite_logits(values)

    def needs_more(self, raw: Tensor) -> bool:
        """A few single outputs between 0 and 1 could as well be logits as probabilities."""
        return (
            self.kind is None and raw.shape[1] == 1 and len(raw) < 16 and _in_unit_range(raw) and not _are_labels(raw)
        )

    def _settle(self, raw: Tensor) -> None:
        self.columns = raw.shape[1]
        self.classes = max(self.classes, self.columns) if self.columns == 1 else self.columns
        if raw.is_floating_point():
            self.precision = torch.finfo(raw.dtype).eps
        if self.kind is None:
            finite = raw[raw.isfinite().all(1)].double()
            if self.columns == 1 and len(finite) and _are_labels(finite):
                self.kind = "labels"
            else:
                sums_to_one = self.columns == 1 or bool(((finite.sum(1) - 1).abs() < 0.051).all())
                self.kind = "probabilities" if len(finite) and sums_to_one and _in_unit_range(finite) else "logits"

    def _reconsider(self, values: Tensor) -> None:
        finite = values.nan_to_num(0, 0, 0)
        if _are_labels(finite) if self.kind == "labels" else _in_unit_range(finite):
            return
        if self.columns > 1:
            self.kind = "logits"  # the predicted classes so far are the same either way
        elif self.kind == "labels" and self.classes == 2 and _in_unit_range(finite):
            self.kind = "probabilities"
        else:
            raise InputError(
                f"The model's single output looked like {self.kind} at first, but now ranges from "
                f"{finite.min():.3g} to {finite.max():.3g}. Say what it is: output='logits'."
            )

    def _one_hot(self, labels: Tensor) -> Tensor:
        usable = labels.isfinite() & (labels >= 0) & (labels < MOST_CLASSES)
        index = torch.where(usable, labels, 0).long()
        self.classes = max(self.classes, int(index.max()) + 1)
        return torch.where(usable[:, None], F.one_hot(index, self.classes).float(), math.nan)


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
