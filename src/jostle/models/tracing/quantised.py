"""Provide float versions of torch's quantised operators, which have no gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.models.tracing.node import TapeNode


def in_floats(node: TapeNode) -> Callable[..., Tensor] | None:
    if node.name in ("quantize_per_tensor", "dequantize"):
        return _quantise if node.name == "quantize_per_tensor" else lambda values: values
    if not str(getattr(node.function, "_qualified_op_name", "")).startswith("quantized::"):
        return None
    name = node.name.replace("_relu", "").removesuffix("_fp16").removesuffix("_dynamic")
    if name not in _OPERATORS:
        return None
    return partial(_finished, _OPERATORS[name], "relu" in node.name, ranged="dynamic" not in node.name)


def _quantise(values: Tensor, scale: Any, zero_point: Any, *_: Any) -> Tensor:
    """A range that starts at zero may stand for a ReLU. Other limits, and the rounding, get a slope of one."""
    return values if int(zero_point) else torch.where(values < 0, 0, values)


def _finished(operator: Callable[..., Tensor], rectified: bool, *args: Any, ranged: bool, **kwargs: Any) -> Tensor:
    result = operator(*args)
    result = result.relu() if rectified else result
    scale, zero_point = kwargs.values() if len(kwargs) == 2 else args[-2:]
    return _quantise(result, scale, zero_point) if ranged else result


def _linear(values: Tensor, packed: Any, *_: Any) -> Tensor:
    weight, bias = packed.unpack() if hasattr(packed, "unpack") else torch.ops.quantized.linear_unpack(packed)
    return F.linear(values, weight.dequantize(), bias)


def _convolution(values: Tensor, packed: Any, *_: Any) -> Tensor:
    weight, bias = packed.unpack()
    return F.conv2d(
        values, weight.dequantize(), bias, packed.stride(), packed.padding(), packed.dilation(), packed.groups()
    )


def _batch_norm(values: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *rest: Any) -> Tensor:
    return F.batch_norm(values, mean, variance, weight, bias, eps=rest[0])


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "linear": _linear,
    "conv2d": _convolution,
    "batch_norm2d": _batch_norm,
    "add": lambda one, other, *_: one + other,
    "mul": lambda one, other, *_: one * other,
    "cat": lambda parts, dim=0, *_: torch.cat(parts, dim),
    "hardswish": lambda values, *_: F.hardswish(values),
}
