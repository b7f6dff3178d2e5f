"""Let a model of data frames be called with a matrix of numbers."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from jostle.domains.tables.codec import TableCodec
from jostle.domains.tables.columns.known import columns_taken, known_by_name
from jostle.errors import InputError, ModelError
from jostle.models.card import Card, KnownColumn, card_of
from jostle.proofs.estimators.inputs import ColumnWrapper, Inputs


class TableModel(ColumnWrapper):
    """Functions, and models that know their columns by name, get a data frame. The rest get an array."""

    def __init__(self, model: Any, codec: TableCodec) -> None:
        card = card_of(model)
        names = [column.name for column in codec.columns]
        self._shape = _shape_of_a_row(card, len(names))
        notes = [card.note]
        if self._shape is not None:
            notes.append(f"Each row was laid out in the model's shape {self._shape}, with the last axis filled first.")
        super().__init__(model, replace(card, arrays=True, shape=None, note=" ".join(filter(None, notes))))
        self._codec, self._taken = codec, columns_taken(card, names)
        known = known_by_name(card, names)
        texts = [one.name for one in codec.columns if any(isinstance(value, str) for value in one.categories or ())]
        is_function = not (card.arrays or isinstance(model, nn.Module))
        needs_frames = card.takes_frames or bool(card.columns) or any(k.dtype == "category" for k in card.known)
        self._frames = is_function or needs_frames or (bool(texts) and card.any_column is not None)
        self._objects = bool(texts) or any(k.holds_words or k.dtype == "object" for k in card.known)
        for name in () if self._frames else texts:
            if not card.known or not _may_take_text(known[name]):
                raise InputError(f"Column {name!r} holds text, and the model takes only numbers. Drop or encode it.")

    def estimator_inputs(self) -> Inputs:
        columns = self._codec.columns
        names = [column.name for column in columns]
        return Inputs(
            estimator=self.inner.fitted,
            prepared=lambda matrix: self.inner.prepared(self.prepared(matrix)),
            names=list(map(repr, names)),
            positions=[names.index(name) for name in self._taken],
            categories=np.array([0 if one.categories is None else max(1, len(one.categories)) for one in columns]),
            empty=self._codec.empty_cells,
        )

    def __call__(self, matrix: Any) -> Any:
        try:
            return self.inner(self.prepared(matrix))
        except (InputError, ModelError):
            raise
        except Exception as error:
            if not (names := self._columns_refused_for_gaps(np.asarray(matrix))):
                raise
            raise ModelError(
                f"The model does not take empty cells, and the table has some in the columns {names[:10]}. Fill them "
                f"in, drop those rows, or put an imputer before the model. It raised {type(error).__name__}: {error}"
            ) from error

    def _columns_refused_for_gaps(self, matrix: Any) -> list[str]:
        """Return the columns with empty cells, if the model answers once those are filled in."""
        empty = self._codec.empty_cells(matrix)
        if not empty.any():
            return []
        try:
            self.inner(self.prepared(np.where(empty, np.maximum(matrix.max(0), 0), matrix)))
        except Exception:
            return []
        return [column.name for column, has_gaps in zip(self._codec.columns, empty.any(0)) if has_gaps]

    @property
    def has_gradients(self) -> bool:
        return isinstance(self.inner, nn.Module) and not (self._frames or self._objects)

    def with_gradients(self, matrix: torch.Tensor) -> Any:
        """Return the reply, joined to `matrix` for autograd. A category's code has a slope only if it is its value."""
        numbers = self.prepared(matrix.detach().numpy())
        sloped = matrix.new_tensor([column.categories in (None, [0, 1]) for column in self._codec.columns])
        return self.inner(numbers + ((matrix - matrix.detach()) * sloped).to(numbers).reshape(numbers.shape))

    def prepared(self, matrix: Any) -> Any:
        """Return the rows as the model takes them."""
        frame = self._codec.decode(matrix)
        if self.card.columns:
            return frame[self._taken].set_axis(list(self.card.columns), axis=1)
        if self._frames:
            return frame
        if self._objects:
            return frame.to_numpy(object)
        numbers = frame.to_numpy(np.float64, copy=True)
        if self._shape is not None:
            numbers = numbers.reshape(len(numbers), *self._shape)
        if not isinstance(self.inner, nn.Module):
            return numbers
        weights = (one for one in chain(self.inner.parameters(), self.inner.buffers()) if one.is_floating_point())
        return torch.from_numpy(numbers).to(next(weights, torch.empty(0)))


def _may_take_text(known: KnownColumn) -> bool:
    return known.holds_words or (known.holds != "numbers" and not known.present)


def _shape_of_a_row(card: Card, columns: int) -> tuple[int, ...] | None:
    """Return the shape to give each row, such as a picture's, or None if the model takes it flat."""
    if card.shape is None or card.columns or card.shape in ((None,), (columns,)):
        return None
    if None in card.shape and card.shape[-1] in (None, columns):
        return None
    sizes = tuple(size or 1 for size in card.shape)
    if math.prod(sizes) == columns:
        return sizes
    taken = f"inputs of shape {card.shape}, which is {math.prod(sizes)}" if len(sizes) > 1 else math.prod(sizes)
    raise InputError(
        f"The model takes {taken} columns, and does not know their names. The table has {columns} besides the "
        "label: name the label with --label, and drop any other column that the model does not take."
    )
