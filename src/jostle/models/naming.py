"""A model that answers with the names or values of classes, not their indices."""

from dataclasses import replace
from typing import Any

import numpy as np

from jostle.errors import InputError
from jostle.models.card import Wrapper, card_of


class Named(Wrapper):
    def __init__(self, model: Any, names: tuple[str, ...]) -> None:
        super().__init__(model, replace(card_of(model), classes=names, names=names))

    def __call__(self, batch: Any) -> Any:
        reply = np.asarray(self.inner(batch))
        if reply.dtype.kind == "f" or reply.size != len(batch):
            return reply
        hits = reply.astype(str).reshape(-1, 1) == np.array(self.card.names)
        if hits.any(1).all():
            return hits.astype(np.float32)
        if reply.dtype.kind in "iu" and not any(name.isdecimal() for name in self.card.names):
            return reply
        raise InputError(f"The model answered {reply.flatten()[~hits.any(1)][0]!r}, which is not among the classes given.")
