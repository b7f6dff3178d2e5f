"""Quantise and dequantise. Integers are held as floats, and rounding is the identity in the backward pass."""

from typing import Any

import torch
from torch import Tensor

from jostle.models.adapters.onnx.in_torch.elementwise import EXACT_TYPES
from jostle.models.adapters.onnx.in_torch.program import Node, Operator
from jostle.models.gradients.source import NoGradient


class _RoundStraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.round()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def _along_axis(node: Node, setting: Tensor, x: Tensor) -> Tensor:
    """Make a scale or a zero point broadcast against `x`. It may be per tensor, per channel or per block."""
    setting, axis = setting.float(), node.get("axis", 1)
    if setting.numel() == 1:
        return setting.reshape(())
    if node.get("block_size"):
        return setting.repeat_interleave(node.get("block_size"), axis).narrow(axis, 0, x.shape[axis])
    return setting.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _to_levels(scaled: Tensor, zero: Tensor, dtype: torch.dtype) -> Tensor:
    # Clamp before rounding: the clamp often stands in for a ReLU, whose slope ends at zero exactly.
    limits = torch.iinfo(dtype)
    clamped = scaled.clamp(limits.min - zero, limits.max - zero)
    return zero.add(_RoundStraightThrough.apply(clamped))


def _quantise(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if zero is None:
        zero = torch.zeros((), dtype=EXACT_TYPES.get(node.get("output_dtype"), torch.uint8), device=x.device)
    return _to_levels(x / _along_axis(node, scale, x), _along_axis(node, zero, x), zero.dtype)


def _dequantise(node: Node, x: Tensor, scale: Tensor | None, zero: Tensor | None = None) -> Tensor:
    centred = x.float() if zero is None else x.float() - _along_axis(node, zero, x)
    return centred if scale is None else centred * _along_axis(node, scale, x)


def _quantise_dynamically(node: Node, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # With rounding as the identity the scale cancels out, so it needs no gradient.
    lowest, highest = torch.aminmax(x.detach())
    lowest, highest = lowest.clamp(max=0), highest.clamp(min=0)
    scale = torch.where(highest > lowest, (highest - lowest) / 255, 1)
    zero = (-lowest / scale).round().clamp(0, 255)
    return _to_levels(x / scale, zero, torch.uint8), scale, zero


def _round_dynamically(node: Node, x: Tensor) -> Tensor:
    return _dequantise(node, *_quantise_dynamically(node, x))


def _dequantise_recurrent_weight(node: Node, weight: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """The weight is stored transposed, with a scale for each direction or for each of a direction's columns."""
    shape = (len(weight), -1, 1)
    return (weight.mT.float() - zero.float().reshape(shape)) * scale.reshape(shape)


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """Each byte on the last axis holds several values, the first in its lowest bits."""
    shifts = torch.arange(0, 8, bits, device=packed.device)
    return torch.remainder(packed.long()[..., None] >> shifts, 2**bits).flatten(-2)


def _dequantise_packed_weight(
    node: Node, packed: Tensor, scale: Tensor, zero: Tensor | None = None, groups: Tensor | None = None
) -> Tensor:
    """Return the weight of MatMulNBits. It is stored transposed, in blocks that each have a scale."""
    bits, inputs, outputs = node.get("bits", 4), node.get("K"), node.get("N")
    if 8 % bits or groups is not None or node.get("weight_prepacked"):
        raise NoGradient("the ONNX operator MatMulNBits is supported only for plain blocks of 2, 4 or 8 bits")
    levels = _unpacked(packed.reshape(outputs, -1), bits).reshape(outputs, -1, node.get("block_size"))
    if zero is None:
        zero = torch.full_like(scale, 2 ** (bits - 1))
    elif not zero.is_floating_point():
        zero = _unpacked(zero.reshape(outputs, -1), bits)[:, : levels.shape[1]]
    weight = (levels - zero.reshape(outputs, -1, 1)) * scale.reshape(outputs, -1, 1)
    return weight.flatten(1)[:, :inputs].T


OPERATORS: dict[str, Operator] = {
    "DequantizeLinear": _dequantise,
    "DynamicQuantizeLinear": _quantise_dynamically,
    "QuantizeLinear": _quantise,
    # These are not ONNX's. Only the rules for integer operators write them.
    "DequantizePackedWeight": _dequantise_packed_weight,
    "DequantizeRecurrentWeight": _dequantise_recurrent_weight,
    "DynamicRound": _round_dynamically,
}
