"""Turn labels as the data gives them into the model's class indices."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor

from jostle.data.delimited import plain
from jostle.errors import InputError
from jostle.models.card import Card

_TRUTH = {"false": 0.0, "true": 1.0}


def class_indices(labels: Any, card: Card, what: str = "y") -> Any:
    """Match labels with the model's class values, names or synsets, or take them as indices. Never sort them."""
    if labels is None or (isinstance(labels, Tensor) and not card.classes):
        return labels
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if (values.ndim == 2 and values.shape[1] > 1) or (values.dtype.kind in "biuf" and not card.classes):
        return values
    known = _vocabulary(card)
    distinct = dict.fromkeys(values.flatten().tolist())
    indices = {value: _index(value, known, card, what) for value in distinct}
    return np.array([indices[value] for value in values.flatten().tolist()], dtype=np.int64).reshape(values.shape)


def _key(value: Any) -> Any:
    with suppress(ValueError, TypeError):
        if not np.isnan(number := float(value)):
            return number
    return _TRUTH.get(plain(value), plain(value))


def _vocabulary(card: Card) -> list[dict[Any, set[int]]]:
    """Exact spellings come first, then loose ones, then the parts of a name such as "tench, Tinca tinca"."""
    exact, loose, parts = (defaultdict[Any, set[int]](set) for _ in range(3))
    spellings: Sequence[Sequence[Any]] = [card.classes, card.synsets, card.names]
    for names in spellings:
        for index, name in enumerate(names):
            exact[name].add(index)
            loose[_key(name)].add(index)
            for part in str(name).split(","):
                parts[_key(part)].add(index)
    return [exact, loose, parts]


def _index(value: Any, known: list[dict[Any, set[int]]], card: Card, what: str) -> int:
    key = _key(value)
    # A folder may join a synset and a name: n01440764_tench.
    found = (
        known[0].get(value) or known[1].get(key) or known[2].get(key) or (card.synsets and known[0].get(str(value)[:9]))
    )
    if found and len(found) > 1:
        raise InputError(
            f"{what} {value!r} fits the model's classes {sorted(found)}. Use the index of the one you mean."
        )
    if found:
        return int(min(found))
    if not card.classes and isinstance(key, float) and key.is_integer():
        return int(key)
    if names := card.classes or card.names:
        listed = ", ".join(map(repr, names[:6])) + ("..." if len(names) > 6 else "")
        raise InputError(
            f"{what} {value!r} is not a class of the model, whose classes are {listed}. "
            "Rename it, or give the names in the model's order with --classes."
        )
    raise InputError(
        f"{what} {value!r} is a name, and the model does not say what its classes are called. Sort order would be a "
        "guess: use class indices, or give the names in the model's order with --classes (class_names= in Python)."
    )
