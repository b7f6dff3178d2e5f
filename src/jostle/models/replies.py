"""Take a model's reply apart, and choose the part that holds the class scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError, ModelError
from jostle.models.decision import Decided, Vocabulary

Parts = dict[str, Tensor]  # each is (rows, columns), and is named by its key or its position
WHOLE = ""  # the name of a bare reply
DECISION = "(decision)"  # of the model's own decision
CLASSES = "(classes)"  # of the classes that the scores are for, where a reply lists only the top few

_SCORE_NAMES = ("logits", "scores", "probabilities", "probs", "output", "out")
_LONGEST_LIST = 100  # of the classes in one reply, from the top
_FITTING_ACCURACY = 0.3  # above chance, as a share of the way to being always right


def parts_of(reply: Any, rows: int, vocabulary: Vocabulary) -> Parts:
    """Whatever in a reply has one row for each input."""
    if isinstance(reply, Tensor):
        return {WHOLE: _as_rows(reply, rows, vocabulary)}
    if isinstance(reply, Decided):
        labels = np.asarray(reply.labels).reshape(rows, -1)
        decisions = vocabulary.positions(labels) if labels.shape[1] == 1 else torch.tensor(labels)
        return {WHOLE: _as_rows(reply.scores, rows, Vocabulary()), DECISION: decisions}
    if (listed := _listed_by_row(reply, rows)) is not None:
        return _of_lists(listed, vocabulary)
    named = _named(reply, rows)
    if named is None:
        return {WHOLE: _as_rows(reply, rows, vocabulary)}
    parts = {name: _as_rows(part, rows, vocabulary) for name, part in named.items() if _has_rows(part, rows)}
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
    """Scores, and whole numbers of the same shape that say whose they are, as `torch.topk` gives."""
    scores = [part for part in parts.values() if part.is_floating_point()]
    classes = [part for part in parts.values() if part.dtype in (torch.int32, torch.int64)]
    if len(parts) != 2 or not len(scores) == len(classes) == 1 or scores[0].shape != classes[0].shape:
        return None
    distinct = (classes[0].sort(1).values.diff(dim=1) != 0).all()
    return {WHOLE: scores[0], CLASSES: classes[0].long()} if distinct and (classes[0] >= 0).all() else None


def _listed_by_row(reply: Any, rows: int) -> list[list[tuple[Any, float]]] | None:
    """Each row as a dict from labels to scores, or as a list of dicts that each hold a label and a score."""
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


def _of_lists(listed: list[list[tuple[Any, float]]], vocabulary: Vocabulary) -> Parts:
    """Padded to one width, since lists may differ in length."""
    scores = torch.full((len(listed), _LONGEST_LIST), torch.nan, dtype=torch.float64)
    classes = torch.full((len(listed), _LONGEST_LIST), -1)
    for row, pairs in enumerate(listed):
        if highest := sorted(pairs, key=lambda pair: -pair[1])[:_LONGEST_LIST]:
            labels, values = zip(*highest)
            classes[row, : len(labels)] = vocabulary.positions(np.array(labels))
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
    """As against one entry for each input."""
    shape = tuple(getattr(reply[0], "shape", ())) if reply else ()
    return shape[:1] == (rows,) and (len(reply) != rows or len(shape) > 1)


def _has_rows(part: Any, rows: int) -> bool:
    """A lone number is a loss, and a part with several axes is a feature map."""
    shape = tuple(getattr(part, "shape", ()))
    squeezed = rows == 1 and len(shape) == 1
    return squeezed or (shape[:1] == (rows,) and sum(size > 1 for size in shape[1:]) <= 1)


def _as_rows(given: Any, rows: int, vocabulary: Vocabulary) -> Tensor:
    reply = given if isinstance(given, Tensor) else _as_tensor(given, vocabulary)
    if reply.ndim == 2 and len(reply) == rows:
        return reply
    if rows == 1 and reply.ndim < 2:  # the model squeezed its batch axis away
        return reply.reshape(1, -1)
    if not _has_rows(reply, rows):
        raise InputError(
            f"The model returned shape {tuple(reply.shape)} for {rows} inputs. "
            "It must return one row of class scores for each input."
        )
    return reply.reshape(rows, -1)


def _as_tensor(reply: Any, vocabulary: Vocabulary) -> Tensor:
    try:
        values = np.array(reply)
        one_label = values.dtype.kind in "iu" and values.size == len(np.atleast_1d(values))
        if reply is not None and (values.dtype.kind in "OUS" or (one_label and vocabulary.numbered)):
            return vocabulary.positions(values)
        return torch.from_numpy(values)
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"The model returned a {type(reply).__name__} that does not hold numbers. Return class scores or labels."
        ) from None


def choose_part(parts: Parts, wanted: str | None, truth: Tensor | None) -> str:
    """The name of the class scores. It is refused unless the others are plainly something else, or say the same."""
    names = [name for name in parts if name not in (DECISION, CLASSES)]
    if wanted is not None:
        if wanted not in names or wanted == WHOLE:
            has = "it has only one" if names == [WHOLE] else f"it has {names}"
            raise InputError(f"The model has no output {wanted!r}: {has}. Correct output_name, or leave it out.")
        return wanted
    if len(names) == 1:
        return names[0]
    candidates = _candidates({name: parts[name].detach() for name in names}, truth)
    if len(candidates) == 1 or (candidates and candidates[0].isdecimal()):  # keys give no reason to prefer the first
        scores = parts[candidates[0]]
        flags = [name for name in names if parts[name].shape[1] == 1 and not _is_confidence(parts, name, candidates[0])]
        if all(_says_the_same(parts[name], scores) for name in candidates[1:] + flags):
            return candidates[0]
    shapes = ", ".join(f"{name}: {parts[name].shape[1]} columns" for name in names)
    raise InputError(
        f"The model returned several outputs, with the keys or positions ({shapes}), and they can be read in more "
        "than one way. Say which holds the class scores: --output-name (output_name= in Python). If another one can "
        "change the answer, combine them in a function."
    )


def _candidates(parts: Parts, truth: Tensor | None) -> list[str]:
    known = [name for name in _SCORE_NAMES if name in parts]
    if known[:1] == ["logits"] or len(known) == 1:
        return known[:1]
    wide = [name for name, part in parts.items() if part.shape[1] > 1 and not _is_feature(part)]
    if truth is None or len(wide) < 2:
        return wide
    return [name for name in wide if _predicts(parts[name], truth)] or wide


def _is_feature(part: Tensor) -> bool:
    """Constant, or straight from a ReLU."""
    sums_to_one = bool(((part.sum(1) - 1).abs() < 0.05).all())
    rectified = bool((part >= 0).all() and (part == 0).any()) and not sums_to_one
    return rectified or bool((part == part[:, :1]).all())


def _predicts(part: Tensor, truth: Tensor) -> bool:
    chance = 1 / part.shape[1]
    accuracy = float((part.argmax(1).cpu() == truth.cpu()).float().mean())
    return accuracy > chance + _FITTING_ACCURACY * (1 - chance)


def _is_confidence(parts: Parts, name: str, scores: str) -> bool:
    """Whether a single column only repeats the highest score."""
    column, highest = parts[name][:, 0].double(), parts[scores].double()
    return any(torch.allclose(column, form.amax(1), atol=1e-4) for form in (highest, highest.softmax(1)))


def _says_the_same(part: Tensor, scores: Tensor) -> bool:
    """Whether it is the winning class, or the scores in another form. A second head could differ under attack."""
    if part.shape[1] == 1:
        return part.dtype != torch.bool and bool((part[:, 0] == scores.argmax(1)).all())
    one, other = part.double(), scores.double()
    forms = (one.softmax(1), other.softmax(1)), (one, other.softmax(1)), (one.softmax(1), other)
    return one.shape == other.shape and any(torch.allclose(*pair, atol=1e-4) for pair in forms)
