"""Take a model's reply apart, and choose the part that holds the class scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.models.decision import Decided, class_positions

Parts = dict[str, Tensor]  # each is (rows, columns), and is named by its key or its position
WHOLE, DECISION = "", "(decision)"  # the names of a bare reply, and of the model's own decision

_SCORE_NAMES = ("logits", "scores", "probabilities", "probs", "output", "out")
_FITTING_ACCURACY = 0.3  # above chance, as a share of the way to being always right


def score_rank(name: str, floating: bool) -> int:
    """How likely a named output is to hold the class scores. Labels are the last resort."""
    words = ("output", "score", "softmax", "prob", "logit")
    return floating * (1 + max((rank + 1 for rank, word in enumerate(words) if word in name.lower()), default=0))


def parts_of(reply: Any, rows: int, classes: tuple[Any, ...] = ()) -> Parts:
    """Whatever in a reply has one row for each input. `classes` are the values that the model's labels take."""
    if isinstance(reply, Decided):
        return {WHOLE: _as_rows(reply.scores, rows), DECISION: class_positions(reply.labels, classes)[:, None]}
    named = _named(reply, rows)
    if named is None:
        return {WHOLE: _as_rows(reply, rows, classes)}
    parts = {name: _as_rows(part, rows, classes) for name, part in named.items() if _has_rows(part, rows)}
    if not parts:
        raise InputError(f"The model returned {list(named)}, and none holds one row of class scores for each input.")
    return parts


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


def _as_rows(reply: Any, rows: int, classes: tuple[Any, ...] = ()) -> Tensor:
    if not isinstance(reply, Tensor):
        reply = _as_tensor(reply, rows, classes)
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


def _as_tensor(reply: Any, rows: int, classes: tuple[Any, ...]) -> Tensor:
    try:
        values = np.array(reply)
        numbered = values.dtype.kind in "iu" and classes and all(str(value).isdecimal() for value in classes)
        if values.size == rows and reply is not None and (values.dtype.kind in "OUS" or numbered):
            return class_positions(values.astype(str), classes)
        return torch.from_numpy(values)
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"The model returned a {type(reply).__name__} that does not hold numbers. Return class scores or labels."
        ) from None


def choose_part(parts: Parts, wanted: str | None, truth: Tensor | None) -> str:
    """The name of the class scores. It is refused unless the others are plainly something else, or say the same."""
    names = [name for name in parts if name != DECISION]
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
