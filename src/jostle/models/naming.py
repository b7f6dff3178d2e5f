"""Class names that the user gives, for a model that does not know them or that answers with them."""

from dataclasses import replace
from typing import Any

import numpy as np

from jostle.errors import InputError
from jostle.models.card import Card, Wrapper, card_of


def with_names(card: Card, given: Any) -> Card:
    """Names that are all numbers are the values that labels have."""
    if given is None:
        return card
    names = tuple(map(str, given))
    return replace(card, names=names, synsets=(), classes=names if all(map(str.isdecimal, names)) else ())


def named(model: Any, given: Any) -> Any:
    card = card_of(model)
    return _Named(model, with_names(card, given)) if given is not None and card.arrays and not card.classes else model


class _Named(Wrapper):
    def __call__(self, batch: Any) -> Any:
        reply = np.asarray(self.inner(batch))
        if reply.dtype.kind == "f" or reply.size != len(batch) or (reply.dtype.kind in "iu" and not self.card.classes):
            return reply
        hits = reply.astype(str).reshape(-1, 1) == np.array(self.card.names)
        if not hits.any(1).all():
            raise InputError(
                f"The model answered {reply.flatten()[~hits.any(1)][0]!r}, which is not among the classes."
            )
        return hits.astype(np.float32)
