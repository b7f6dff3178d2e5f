"""Bring the data's layout and range to what a model's file or server declares."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from jostle.errors import InputError
from jostle.models.card import Wrapper, card_of
from jostle.models.gradients.source import ONLY_CALLED, NoGradient


def _fits(have: tuple[int, ...], want: tuple[int | None, ...]) -> bool:
    return len(have) == len(want) and all(size in (None, given) for given, size in zip(have, want))


def adapted(
    model: Any, shape: tuple[int, ...], dtype: torch.dtype, byte_scale: bool, scale: float | None = None
) -> Any:
    """`byte_scale` says that the bounds reach past 1, so that the values are already on the scale the model takes.

    `scale` is the factor that a trial on clean inputs has settled, for a model that does not declare uint8.
    """
    if card_of(model).takes_bytes:
        scale = 1 if byte_scale or dtype == torch.uint8 else 255
    elif scale is None:
        scale = 1 / 255 if dtype == torch.uint8 and not byte_scale else 1
    return _InputAdapter(model, shape, scale, dtype)


class _InputAdapter(Wrapper):
    """Moves the channel axis, reshapes, and scales to or from bytes. Values are never resampled."""

    def __init__(self, model: Any, shape: tuple[int, ...], scale: float, dtype: torch.dtype) -> None:
        card = card_of(model)
        super().__init__(model, card)
        self.dtype = dtype  # of the batches that it gets
        want, self._scale = card.shape or shape, scale
        orders = [tuple(range(len(shape))), *([(1, 2, 0), (2, 0, 1)] if len(shape) == 3 else [])]
        order = next((order for order in orders if _fits(tuple(shape[axis] for axis in order), want)), None)
        self._order, self._shape, notes = (0, *(axis + 1 for axis in order or orders[0])), None, [card.note]
        if order is None:
            sizes = [size or 0 for size in want]
            long, long_wanted = ([size for size in sides if size != 1] for sides in (shape, sizes))
            if math.prod(sizes) != math.prod(shape) or (long != long_wanted and min(len(long), len(long_wanted)) > 1):
                advice = " Image files can be brought to its size with --preprocess, or --resize and --crop."
                raise InputError(
                    f"The model takes inputs of shape {want}, and the data's have shape {shape}."
                    f"{advice * (len(want) == len(shape) == 3)}"
                )
            self._shape = sizes
        elif order != orders[0]:
            notes.append("The channel axis was moved to where the model declares it.")
        if scale != 1:
            notes.append(f"Values were {'multiplied' if scale > 1 else 'divided'} by 255 on their way to the model.")
        self.card = replace(card, note=" ".join(filter(None, notes)))

    @property
    def scale(self) -> float:
        return self._scale

    def __call__(self, batch: Any, /, **extra: Any) -> Any:
        return self.inner(self.prepared(batch), **extra)

    def prepared(self, batch: Any) -> Any:
        """What the model is handed."""
        batch = batch.transpose(self._order) if self._shape is None else batch.reshape(len(batch), *self._shape)
        if self._scale != 1:
            batch = batch * np.float32(255) if self._scale > 1 else batch / np.float32(255)
        # Clipped first: a cast would wrap around.
        return np.clip(np.rint(batch), 0, 255).astype(np.uint8) if self.card.takes_bytes else batch

    def differentiable(self) -> torch.nn.Module:
        if not hasattr(self.inner, "differentiable"):
            raise NoGradient(ONLY_CALLED)
        return _InTorch(self.inner.differentiable(), self._order, self._shape, self._scale).eval()


class _InTorch(torch.nn.Module):
    """As `_InputAdapter`, but bytes are not rounded, which would leave no gradient."""

    def __init__(self, inner: torch.nn.Module, order: tuple[int, ...], shape: list[int] | None, scale: float) -> None:
        super().__init__()
        self.inner, self._order, self._shape, self._scale = inner, order, shape, scale

    def forward(self, batch: torch.Tensor, /, **extra: torch.Tensor) -> Any:
        if self._shape is not None:
            batch = batch.reshape(len(batch), *self._shape)
        elif self._order != tuple(range(batch.ndim)):
            batch = batch.permute(self._order)
        if self._scale != 1:
            batch = batch * 255 if self._scale > 1 else batch / 255
        return self.inner(batch, **extra)
