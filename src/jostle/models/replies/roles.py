"""Decide which of a model's outputs hold the scores, and which its own decision.

`choose_part` does so for a model in this process, `assign_roles` for a server, and `named_as_scores` for a file.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from jostle.errors import InputError
from jostle.models.replies.labels import Decided
from jostle.models.replies.parts import CLASSES, DECISION, WHOLE, Parts

Outputs = dict[str, NDArray[Any]]  # Each of a server's outputs has the shape (rows, columns).

_SCORE_NAMES = ("logits", "scores", "probabilities", "probs", "output", "out")
_FITTING_ACCURACY = 0.3  # Class scores must get this share of the way from chance to being always right.
_SCORE_WORDS = ("score", "softmax", "prob", "logit")  # The likeliest word comes last.
_LABEL_WORDS = ("label", "class", "pred", "decision")
_NO_AND_YES = (("no", "yes"), ("false", "true"), ("neg", "pos"), ("negative", "positive"))


@dataclass(frozen=True)
class Roles:
    scores: tuple[str, ...]  # There is one output, one for each class in order, or none if it gives only labels.
    label: str | None

    @property
    def names(self) -> tuple[str, ...]:
        return self.scores if self.label is None else (*self.scores, self.label)

    def reply(self, outputs: Outputs) -> NDArray[Any] | Decided:
        """Return the outputs as a model in this process would."""
        if self.label is not None and not self.scores:
            return outputs[self.label]
        scores = np.hstack([outputs[name] for name in self.scores])
        return scores if self.label is None else Decided(scores, outputs[self.label][:, 0])


def is_named_as_label(name: str) -> bool:
    return any(word in name.lower() for word in _LABEL_WORDS) and not _score_rank(name)


def could_be_labels(name: str, values: NDArray[Any], alone: bool) -> bool:
    """Classes such as 0.0 and 1.0 come as floats. `alone` says that this is all that the server gives by default."""
    if values.shape[1] != 1:
        return False
    if values.dtype.kind != "f":
        return not _score_rank(name)
    whole = bool((values == np.rint(values)).all())
    return whole and not _score_rank(name) and (alone or (is_named_as_label(name) and not name[-1].isdecimal()))


def assign_roles(
    outputs: Outputs,
    default: tuple[str, ...],
    chosen: tuple[str, ...],
    classes: tuple[str, ...],
    quote: Callable[[object], str],
) -> Roles:
    """Find the scores and the label. `default` is what the server gives unasked, and `chosen` what the user named."""
    advice = "Name the scores, or one output for each class in order, and then any label: --output-name A,B."
    unclear = InputError(f"The server's outputs can be read in more than one way: {quote(list(outputs))}. {advice}")
    if not set(chosen) <= set(outputs):
        lacking = [name for name in chosen if name not in outputs]
        raise InputError(f"The server's reply has no output {lacking[0]!r}. It has {quote(list(outputs))}. {advice}")

    labels = [name for name, values in outputs.items() if could_be_labels(name, values, default == (name,))]
    numeric = {name: values for name, values in outputs.items() if name not in labels and values.dtype.kind != "O"}
    if chosen:
        scores = tuple(name for name in chosen if name in numeric)
        if _is_one_class_of_several(scores, numeric, classes):
            raise InputError(f"{scores[0]!r} is the probability of one class among several. {advice}")
    else:
        scores = _likeliest_scores(numeric, classes)

    deciding = (
        [name for name in labels if name in chosen]
        or [name for name in labels if default == (name,)]
        or [name for name in labels if is_named_as_label(name)]
    )
    unexplained = not chosen and ((numeric and not scores) or (labels and not deciding))
    several_tables = len(scores) > 1 and any(outputs[name].shape[1] > 1 for name in scores)
    if unexplained or several_tables or len(deciding) > 1 or not (scores or deciding):
        raise unclear
    return Roles(scores, deciding[0] if deciding else None)


def _score_rank(name: str) -> int:
    return max((rank for rank, word in enumerate(_SCORE_WORDS, 1) if word in name.lower()), default=0)


def _likeliest_scores(numeric: Outputs, classes: tuple[str, ...]) -> tuple[str, ...]:
    """Return the names of the scores, or none if that is not clear."""
    if len(numeric) < 2:
        return tuple(numeric)
    if all(values.shape[1] == 1 for values in numeric.values()):
        comparable = _sum_to_one(numeric) or all(map(_score_rank, numeric))
        return _in_class_order(list(numeric), classes) if comparable else ()
    best_rank = max(map(_score_rank, numeric))
    best = [name for name in numeric if _score_rank(name) == best_rank]
    return tuple(best) if len(best) == 1 and numeric[best[0]].shape[1] > 1 else ()


def _sum_to_one(columns: Outputs) -> bool:
    return bool(np.allclose(np.hstack(list(columns.values())).sum(1), 1, atol=0.01))


def _in_class_order(names: list[str], classes: tuple[str, ...]) -> tuple[str, ...]:
    """Sort the names by the class that each ends in. Return none if they do not each end in one."""
    indices = tuple(map(str, range(len(names))))
    for order in (classes, indices) if classes else (indices, *_NO_AND_YES):
        matches = [[name for name in names if _ends_in(name, one_class)] for one_class in order]
        ordered = [name for match in matches for name in match]
        if all(matches) and sorted(ordered) == sorted(names):
            return tuple(ordered)
    return ()


def _ends_in(name: str, one_class: str) -> bool:
    start = r"(?<!\d)" if one_class.isdecimal() else r"(?<![a-z0-9])"
    return re.search(rf"{start}{re.escape(one_class)}\W*$", name, re.IGNORECASE) is not None


def _is_one_class_of_several(scores: tuple[str, ...], numeric: Outputs, classes: tuple[str, ...]) -> bool:
    """A single column is read as the second of two classes, which is wrong for any other."""
    columns = {name: values for name, values in numeric.items() if values.shape[1] == 1}
    if len(scores) != 1 or scores[0] not in columns or len(columns) < 2 or not _sum_to_one(columns):
        return False
    return len(columns) > 2 or _in_class_order(list(columns), classes)[:1] == scores


def choose_part(parts: Parts, wanted: str | None, truth: Tensor | None) -> str:
    """Return the name of the class scores. Refuse unless the other parts are plainly something else, or agree."""
    names = [name for name in parts if name not in (DECISION, CLASSES)]
    if wanted is not None:
        if wanted not in names or wanted == WHOLE:
            has = "it has only one" if names == [WHOLE] else f"it has {names}"
            raise InputError(f"The model has no output {wanted!r}: {has}. Correct output_name, or leave it out.")
        return wanted
    if len(names) == 1:
        return names[0]
    candidates = _candidates({name: parts[name].detach() for name in names}, truth)
    if len(candidates) == 1 or (candidates and candidates[0].isdecimal()):  # Keys give no reason to prefer the first.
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
    """Return whether a part is constant or comes straight from a ReLU, as class scores do not."""
    sums_to_one = bool(((part.sum(1) - 1).abs() < 0.05).all())
    rectified = bool((part >= 0).all() and (part == 0).any()) and not sums_to_one
    return rectified or bool((part == part[:, :1]).all())


def _predicts(part: Tensor, truth: Tensor) -> bool:
    chance = 1 / part.shape[1]
    accuracy = float((part.argmax(1).cpu() == truth.cpu()).float().mean())
    return accuracy > chance + _FITTING_ACCURACY * (1 - chance)


def _is_confidence(parts: Parts, name: str, scores: str) -> bool:
    """Return whether a single column only repeats the highest score."""
    column, highest = parts[name][:, 0].double(), parts[scores].double()
    return any(torch.allclose(column, form.amax(1), atol=1e-4) for form in (highest, highest.softmax(1)))


def _says_the_same(part: Tensor, scores: Tensor) -> bool:
    """Return whether a part is the winning class or the same scores. A second head could differ under attack."""
    if part.shape[1] == 1:
        return part.dtype != torch.bool and bool((part[:, 0] == scores.argmax(1)).all())
    one, other = part.double(), scores.double()
    forms = (one.softmax(1), other.softmax(1)), (one, other.softmax(1)), (one.softmax(1), other)
    return one.shape == other.shape and any(torch.allclose(*pair, atol=1e-4) for pair in forms)


def named_as_scores(row_shapes: dict[str, Any]) -> list[str]:
    """Return those of a file's outputs that could hold the class scores, given the shape that each declares."""
    named = [name for name in row_shapes if _score_rank(name)]
    logits = [name for name in named if "logit" in name.lower()]
    probabilities = [name for name in named if re.search("prob|softmax", name, re.IGNORECASE)]
    if len(named) == 2 and len(logits) == len(probabilities) == 1 and row_shapes[named[0]] == row_shapes[named[1]]:
        return logits  # Logits and probabilities of one shape are the same scores twice.
    return named or list(row_shapes)
