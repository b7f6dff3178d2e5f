"""Which of a reply's outputs hold the scores, and which the model's own decision."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.errors import InputError
from jostle.models.adapters.served.inference import Outputs
from jostle.models.adapters.served.quoting import Quoter

_SCORE_WORDS = ("score", "softmax", "prob", "logit")  # the likeliest last
_LABEL_WORDS = ("label", "class", "pred", "decision")
_NO_AND_YES = (("no", "yes"), ("false", "true"), ("neg", "pos"), ("negative", "positive"))


@dataclass(frozen=True)
class Roles:
    scores: tuple[str, ...]  # one output, or one for each class in order; none if the server gives only labels
    label: str | None

    @property
    def names(self) -> tuple[str, ...]:
        return self.scores if self.label is None else (*self.scores, self.label)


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
    outputs: Outputs, default: tuple[str, ...], chosen: tuple[str, ...], classes: tuple[str, ...], quote: Quoter
) -> Roles:
    """`default` is what the server gives unasked, and `chosen` what the user named."""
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
    """Empty where it is not clear."""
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
    """Each name must end in its class. Empty where they do not."""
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
