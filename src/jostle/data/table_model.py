"""A model of data frames, behind a matrix of numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from jostle.data.table_codec import TableCodec
from jostle.errors import InputError
from jostle.models.card import Wrapper, card_of


class TableModel(Wrapper):
    """Functions, and models that know their columns by name, get a data frame. The rest get numbers."""

    def __init__(self, model: Any, codec: TableCodec) -> None:
        card = card_of(model)
        super().__init__(model, replace(card, arrays=True, shape=None))
        self._codec, self._frames = codec, bool(card.columns) or not (card.arrays or isinstance(model, nn.Module))
        words = [c.name for c in codec.columns if any(isinstance(value, str) for value in c.categories or ())]
        if words and not self._frames:
            raise InputError(f"Column {words[0]!r} holds text, and the model takes only numbers. Drop or encode it.")
        if card.shape is not None and card.shape[-1:] not in ((None,), (len(codec.columns),)):
            raise InputError(
                f"The model takes {card.shape[-1]} columns and does not know their names. The table has "
                f"{len(codec.columns)} besides the label: name the label with --label, and drop the others."
            )

    def __call__(self, matrix: Any) -> Any:
        frame = self._codec.decode(matrix)
        if self._frames:
            return self.inner(frame)
        numbers = frame.to_numpy(np.float64, copy=True)
        if not isinstance(self.inner, nn.Module):
            return self.inner(numbers)
        return self.inner(torch.from_numpy(numbers).to(next(self.inner.parameters(), torch.empty(0))))
