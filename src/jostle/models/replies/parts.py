"""Take a model's reply apart into tensors with one row for each input."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError, ModelError
from jostle.models.replies.labels import ClassLabels, Decided

Parts = dict[str, Tensor]  # Each part has the shape (rows, columns), and is named by its key or its position.
WHOLE = ""  # A reply with no parts gets this name.
DECISION = "(decision)"  # This part holds the model's own decision.
CLASSES = "(classes)"  # This part says whose the scores are, if a reply lists only the top few.

_LONGEST_LIST = 100  # Only this many of the highest classes in a list are read.


def parts_of(reply: Any, rows: int, class_labels: ClassLabels) -> Parts:
    """Return whatever in a reply has one row for each input."""
    if isinstance(reply, Tensor):
        return {WHOLE: _as_rows(reply, rows, class_labels)}
    if isinstance(reply, Decided):
        labels = np.asarray(reply.labels).reshape(rows, -1)
        decisions = class_labels.positions(labels) if labels.shape[1] == 1 else torch.tensor(labels)
        return {WHOLE: _as_rows(reply.scores, rows, ClassLabels()), DECISION: decisions}
    if (listed := _listed_by_row(reply, rows)) is not None:
        return _parts_of_lists(listed, class_labels)
    named = _named(reply, rows)
    if named is None:
        return {WHOLE: _as_rows(reply, rows, class_labels)}
    parts = {name: _as_rows(part, rows, class_labels) for name, part in named.items() if _has_rows(part, rows)}
    if not parts:
        raise InputError(f"The model returned {list(named)}, and none holds one row of class scores for each input.")
    return _as_top_few(parts) or parts


def joined(batches: list[Parts]) -> Parts:
    first = batches[0]
    if len(batches) == 1:
        return first
    names = [name for name in first if all(name in parts for parts in batches)]
    if len({tuple(parts[name].shape[1] for name in names) for parts in batches}) > 1:
        raise ModelError("The model's replies changed their number of columns from one batch to the next.")
    return {name: torch.cat([parts[name] for parts in batches]) for name in names}


def _as_top_few(parts: Parts) -> Parts | None:
    """Recognise scores beside whole numbers of the same shape that say whose they are, as `torch.topk` gives."""
    scores = [part for part in parts.values() if part.is_floating_point()]
    classes = [part for part in parts.values() if part.dtype in (torch.int32, torch.int64)]
    if len(parts) != 2 or not len(scores) == len(classes) == 1 or scores[0].shape != classes[0].shape:
        return None
    are_classes = has_no_repeats(classes[0]) and (classes[0] >= 0).all()
    return {WHOLE: scores[0], CLASSES: classes[0].long()} if are_classes else None


def has_no_repeats(values: Tensor) -> bool:
    """Return whether no row holds the same whole number twice."""
    return bool((values.long().sort(1).values.diff(dim=1) != 0).all())


def _listed_by_row(reply: Any, rows: int) -> list[list[tuple[Any, float]]] | None:
    """Return each row's labels and scores, if the row maps labels to scores or lists dicts with those two keys."""
    if not isinstance(reply, list) or len(reply) != rows:
        return None
    entries = [[row] if isinstance(row, Mapping) and {"label", "score"} <= row.keys() else row for row in reply]
    if all(isinstance(row, Mapping) for row in entries):
        return [list(row.items()) for row in reply]
    if all(isinstance(row, list) and row and isinstance(row[0], Mapping) for row in entries):
        try:
            return [[(entry["label"], entry["score"]) for entry in row] for row in entries]
        except KeyError:
            raise InputError("The model lists its classes as dicts. Give each the keys 'label' and 'score'.") from None
    return None


def _parts_of_lists(listed: list[list[tuple[Any, float]]], class_labels: ClassLabels) -> Parts:
    """Pad the lists to one width, since they may differ in length."""
    scores = torch.full((len(listed), _LONGEST_LIST), torch.nan, dtype=torch.float64)
    classes = torch.full((len(listed), _LONGEST_LIST), -1)
    for row, pairs in enumerate(listed):
        if highest := sorted(pairs, key=lambda pair: -pair[1])[:_LONGEST_LIST]:
            labels, values = zip(*highest)
            classes[row, : len(labels)] = class_labels.positions(np.array(labels))
            scores[row, : len(values)] = torch.tensor([float(value) for value in values], dtype=torch.float64)
    return {WHOLE: scores, CLASSES: classes}


def _named(reply: Any, rows: int) -> dict[str, Any] | None:
    if hasattr(reply, "_asdict"):
        return dict(reply._asdict())
    if isinstance(reply, Mapping):
        return {str(name): part for name, part in reply.items()}
    if getattr(reply, "logits", None) is not None:
        return {"logits": reply.logits}
    if isinstance(reply, tuple) or (isinstance(reply, list) and _lists_batches(reply, rows)):
        return {str(position): part for position, part in enumerate(reply)}
    return None


def _lists_batches(reply: list[Any], rows: int) -> bool:
    """Return whether each entry of the list is an output for the whole batch, and not the reply for one input."""
    shape = tuple(getattr(reply[0], "shape", ())) if reply else ()
    return shape[:1] == (rows,) and (len(reply) != rows or len(shape) > 1)


def _has_rows(part: Any, rows: int) -> bool:
    """Return whether a part has a row for each input. A loss has none, and a feature map does not count."""
    shape = tuple(getattr(part, "shape", ()))
    squeezed = rows == 1 and len(shape) == 1
    return squeezed or (shape[:1] == (rows,) and sum(size > 1 for size in shape[1:]) <= 1)


def _as_rows(given: Any, rows: int, class_labels: ClassLabels) -> Tensor:
    reply = given if isinstance(given, Tensor) else _as_tensor(given, class_labels)
    if reply.ndim == 2 and len(reply) == rows:
        return reply
    if rows == 1 and reply.ndim < 2:  # The model squeezed its batch axis away.
        return reply.reshape(1, -1)
    if not _has_rows(reply, rows):
        raise InputError(
            f"The model returned shape {tuple(reply.shape)} for {rows} inputs. "
            "It must return one row of class scores for each input."
        )
    return reply.reshape(rows, -1)


def _as_tensor(reply: Any, class_labels: ClassLabels) -> Tensor:
    try:
        values = np.array(reply)
        one_label = values.dtype.kind in "iu" and values.size == len(np.atleast_1d(values))
        if reply is not None and (values.dtype.kind in "OUS" or (one_label and class_labels.numbered)):
            return class_labels.positions(values)
        return torch.from_numpy(values)
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"The model returned a {type(reply).__name__} that does not hold numbers. Return class scores or labels."
        ) from None
