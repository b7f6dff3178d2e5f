"""Bring the data's layout and range to what a model's file or server declares."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from jostle.errors import InputError
from jostle.models.adapters.batching import Shape, fits
from jostle.models.card import Wrapper, card_of
from jostle.models.gradients.source import ONLY_CALLED, NoGradient


def adapted(
    model: Any, shape: tuple[int, ...], dtype: torch.dtype, byte_scale: bool, scale: float | None = None
) -> Any:
    """Wrap a model so that it takes the data's shape and scale.

    `byte_scale` says that the bounds reach past 1, so that the values are already on the scale the model takes.
    `scale` is the factor that a trial on clean inputs has settled, for a model that does not declare uint8.
    """
    if card_of(model).takes_bytes:
        scale = 1 if byte_scale or dtype == torch.uint8 else 255
    elif scale is None:
        scale = 1 / 255 if dtype == torch.uint8 and not byte_scale else 1
    return InputAdapter(model, shape, scale, dtype)


class InputAdapter(Wrapper):
    """This wrapper moves the channel axis, reshapes, and scales to or from bytes. It never resamples."""

    def __init__(self, model: Any, shape: tuple[int, ...], scale: float, dtype: torch.dtype) -> None:
        card = card_of(model)
        self.scale = scale
        self.dtype = dtype  # The batches that it gets have this dtype.
        wanted = card.shape or shape
        unmoved = tuple(range(len(shape)))
        orders = [unmoved, (1, 2, 0), (2, 0, 1)] if len(shape) == 3 else [unmoved]
        order = next((order for order in orders if fits(tuple(shape[axis] for axis in order), wanted)), None)
        self._order = (0, *(axis + 1 for axis in order or unmoved))
        self._shape = _reshaped(shape, wanted) if order is None else None
        notes = [card.note]
        if order not in (None, unmoved):
            notes.append("The channel axis was moved to where the model declares it.")
        if scale != 1:
            notes.append(f"Values were {'multiplied' if scale > 1 else 'divided'} by 255 on their way to the model.")
        super().__init__(model, replace(card, note=" ".join(filter(None, notes))))

    def __call__(self, batch: Any, /, **extra: Any) -> Any:
        return self.inner(self.prepared(batch), **extra)

    def prepared(self, batch: Any) -> Any:
        """Return the batch in the form that the model takes."""
        batch = batch.transpose(self._order) if self._shape is None else batch.reshape(len(batch), *self._shape)
        if self.scale != 1:
            batch = batch * np.float32(255) if self.scale > 1 else batch / np.float32(255)
        # The values are clipped first, since a cast would wrap around.
        return np.clip(np.rint(batch), 0, 255).astype(np.uint8) if self.card.takes_bytes else batch

    def differentiable(self) -> torch.nn.Module:
        if not hasattr(self.inner, "differentiable"):
            raise NoGradient(ONLY_CALLED)
        return _InTorch(self.inner.differentiable(), self._order, self._shape, self.scale).eval()


def _reshaped(shape: tuple[int, ...], wanted: Shape) -> list[int]:
    """Return the model's shape if flattening, unflattening or axes of size one lead to it. Refuse any other."""
    sizes = [size or 0 for size in wanted]
    long, long_wanted = ([size for size in sides if size != 1] for sides in (shape, sizes))
    if math.prod(sizes) == math.prod(shape) and (long == long_wanted or min(len(long), len(long_wanted)) <= 1):
        return sizes
    message = f"The model takes inputs of shape {wanted}, and the data's have shape {shape}."
    if len(wanted) == len(shape) == 3:
        message += " Image files can be brought to its size with --preprocess, or --resize and --crop."
    raise InputError(message)


class _InTorch(torch.nn.Module):
    """This does what `InputAdapter` does, but leaves bytes unrounded so that there is a gradient."""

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
