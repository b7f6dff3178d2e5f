"""Turn the caller's inputs and labels into tensors, and results back into the caller's kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.uint8)
_MOST_CHANNELS = 4


def as_tensor(name: str, value: Any) -> Tensor:
    """The result shares memory with `value` where it can, so never write to it."""
    if isinstance(value, Tensor):
        return value.detach()
    try:
        array = np.asarray(value)
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), requirements=["C", "W"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or an array of numbers, not {type(value).__name__}.") from error


def as_inputs(x: Any) -> Tensor:
    inputs = as_tensor("x", x)
    if inputs.dtype not in DTYPES:
        raise InputError(f"x has dtype {inputs.dtype}. Convert it to float32 or float64, or to uint8 for 8-bit data.")
    if inputs.ndim == 0 or 0 in inputs.shape[1:]:
        raise InputError(f"x has shape {tuple(inputs.shape)}. Put inputs along the first axis, with values in each.")
    return inputs


def as_labels(name: str, value: Any, count: int) -> Tensor:
    """Return class indices as int64 on the CPU. It takes one-hot rows, a column, whole floats or a lone number too."""
    labels = as_tensor(name, value).cpu()
    if labels.ndim == 0:
        labels = labels.expand(count)
    if len(labels) != count:
        raise InputError(
            f"{name} has {len(labels)} entries but x has {count} inputs. Pass one class for each input; "
            "a single input needs a batch axis, as in x[None]."
        )
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and ((labels == 0) | (labels == 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.long().argmax(1)
    if labels.ndim != 1:
        raise InputError(f"{name} has shape {tuple(labels.shape)} and is not one-hot. Pass one class index per input.")
    if labels.is_floating_point() and (labels % 1 != 0).any():
        raise InputError(f"{name} holds fractions or NaN. Pass class indices, which are whole numbers.")
    labels = labels.long()
    if (labels < 0).any():
        raise InputError(f"{name} holds {int(labels.min())}, a negative class. Number the classes from 0.")
    return labels


def like(example: Any, value: Tensor) -> Any:
    """Return `value` as the kind of `example`: a tensor on its device, or an array."""
    return value.to(example.device) if isinstance(example, Tensor) else value.cpu().numpy()


def padded_like(rows: Tensor, others: Tensor) -> Tensor:
    """Return the rows with zeros behind them, if the others are longer. Some inputs grow when they are changed."""
    missing = others.shape[-1] - rows.shape[-1] if rows.ndim == 2 else 0
    return torch.nn.functional.pad(rows, (0, missing)) if missing > 0 else rows


def padded_together(parts: Sequence[Tensor]) -> Tensor:
    longest = max(parts, key=lambda part: part.shape[-1])
    return torch.cat([padded_like(part, longest) for part in parts])


def work_dtype(dtype: torch.dtype) -> torch.dtype:
    """Searches never run in half precision or in integers."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def spread_over(values: Tensor, points: Tensor) -> Tensor:
    """Shape one value for each point so that it broadcasts against the points."""
    missing = points.ndim - values.ndim
    return values.reshape(*values.shape, *[1] * missing) if missing > 0 else values


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """Return the axis of one input that holds its channels, if it has any."""
    if len(shape) < 2:
        return None
    if shape[0] <= _MOST_CHANNELS:
        return 0
    if shape[-1] <= _MOST_CHANNELS:
        return len(shape) - 1
    return 0 if len(shape) > 2 else None
