"""Run the operators that move values about or work out shapes."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.models.adapters.onnx.in_torch.program import Node, Operator
from jostle.models.adapters.onnx.in_torch.windows import in_torch_order
from jostle.models.gradients.source import NoGradient

_TO_THE_END = (2**31 - 1, 2**63 - 1)  # In either direction, onnxruntime slices to the end when given these.


def _constant(node: Node) -> Tensor:
    ((kind, value),) = node.attributes.items()
    if not isinstance(value, Tensor) and not kind.startswith(("value_int", "value_float")):
        raise NoGradient("the ONNX operator Constant is supported only for dense numbers")
    return torch.as_tensor(value, dtype=torch.int64 if kind == "value_ints" else None)


def _reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    sizes = shape.tolist()
    if not node.get("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


def _flatten(node: Node, x: Tensor) -> Tensor:
    axis = node.get("axis", 1)
    if axis == 1 and x.ndim > 1:
        return torch.flatten(x, 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = node.given("axes", axes)
    return x.squeeze() if chosen in (None, []) else x.squeeze(chosen)


def _unsqueeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = node.get("axes") if axes is None else axes.reshape(-1).tolist()
    rank = x.ndim + len(chosen)
    for axis in sorted(axis % rank for axis in chosen):
        x = x.unsqueeze(axis)
    return x


def _concat(node: Node, *parts: Tensor) -> Tensor:
    for_each_row = node.get("for_each_row", ())  # These are constants, such as a class token, saved for one batch size.
    if for_each_row:
        rows = next(len(part) for n, part in enumerate(parts) if n not in for_each_row)
        parts = tuple(p[:1].expand(rows, *p.shape[1:]) if n in for_each_row else p for n, p in enumerate(parts))
    return torch.cat(parts, node.get("axis"))


def _sliced_positions(size: int, first: int, last: int, stride: int) -> range:
    """Slice as Python does, except backwards, where a start before the axis is its first entry."""
    if stride > 0:
        return range(size)[first:last:stride]
    return range(size)[max(first, -size) : None if last in _TO_THE_END else last : stride]


def _slice(
    node: Node,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, lasts = node.given("starts", starts), node.given("ends", ends)
    chosen, strides = node.given("axes", axes, range(len(firsts))), node.given("steps", steps, [1] * len(firsts))
    for axis, first, last, stride in zip(chosen, firsts, lasts, strides):
        kept = _sliced_positions(x.shape[axis], first, last, stride)
        if stride > 0:
            x = x[(*[slice(None)] * (axis % x.ndim), slice(kept.start, kept.stop, stride))]
        else:
            x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64, device=x.device))
    return x


def _split(node: Node, x: Tensor, split: Tensor | None = None) -> tuple[Tensor, ...]:
    axis = node.get("axis", 0)
    return torch.split(x, node.given("split", split) or math.ceil(x.shape[axis] / len(node.outputs)), axis)


def _depth_to_space(node: Node, x: Tensor) -> Tensor:
    block = node.get("blocksize")
    if node.get("mode", "DCR") == "DCR":  # This mode counts the place in the block first, and torch counts it last.
        x = x.unflatten(1, (block * block, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, block)


def _space_to_depth(node: Node, x: Tensor) -> Tensor:
    block = node.get("blocksize")
    stacked = F.pixel_unshuffle(x, block)
    if node.get("mode", "DCR") == "DCR":
        return torch.unflatten(stacked, 1, (-1, block * block)).transpose(1, 2).flatten(1, 2)
    return stacked


def _pad(
    node: Node, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    amounts, chosen = node.given("pads", pads), node.given("axes", axes, range(x.ndim))
    before, after = [0] * x.ndim, [0] * x.ndim
    for n, axis in enumerate(chosen):
        before[axis], after[axis] = amounts[n], amounts[n + len(chosen)]
    mode = node.get("mode", "constant")
    if mode == "constant":
        return F.pad(x, in_torch_order(before, after), value=node.get("value", 0) if value is None else value.item())
    for axis, size in enumerate(x.shape):  # F.pad has the other modes only for the last axes.
        if before[axis] or after[axis]:
            positions = torch.arange(-before[axis], size + after[axis], device=x.device)
            x = x.index_select(axis, _brought_inside(positions, size, mode))
    return x


def _brought_inside(positions: Tensor, size: int, mode: str) -> Tensor:
    if mode == "wrap":
        return positions % size
    if mode == "edge" or size == 1:
        return positions.clamp(0, size - 1)
    return size - 1 - (positions % (2 * size - 2) - size + 1).abs()


def _top_k(node: Node, x: Tensor, k: Tensor | None = None) -> tuple[Tensor, ...]:
    count = node.get("k") if k is None else int(k)
    return tuple(x.topk(count, node.get("axis", -1), largest=bool(node.get("largest", 1))))


OPERATORS: dict[str, Operator] = {
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": lambda node, shape: node.get("value", torch.zeros(1)).reshape(()).expand(shape.tolist()),
    "DepthToSpace": _depth_to_space,
    "Dropout": lambda node, x, *settings: x,
    "Expand": lambda node, x, shape: x.expand(np.broadcast_shapes(tuple(x.shape), shape.tolist())),
    "Flatten": _flatten,
    "Identity": lambda node, x: x,
    "Pad": _pad,
    "Range": lambda node, start, end, step: torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype),
    "Reshape": _reshape,
    "Shape": lambda node, x: torch.tensor(x.shape[node.get("start") : node.get("end")], dtype=torch.int64),
    "Size": lambda node, x: torch.tensor(x.numel()),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": lambda node, x, repeats: x.repeat(repeats.tolist()),
    "TopK": _top_k,
    "Transpose": lambda node, x: x.permute(node.get("perm") or list(reversed(range(x.ndim)))),
    "Unsqueeze": _unsqueeze,
}
