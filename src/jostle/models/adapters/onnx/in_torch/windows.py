"""Run convolution and pooling."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from jostle.models.adapters.onnx.in_torch.program import Node, Operator
from jostle.models.gradients.source import NoGradient


class _Window(NamedTuple):
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    def torch_pads_a_pool(self) -> bool:
        return self.before == self.after and all(pad <= size // 2 for pad, size in zip(self.before, self.kernel))


def _window(node: Node, x: Tensor, kernel: list[int]) -> _Window:
    rank, auto_pad = len(kernel), node.get("auto_pad", "NOTSET")
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    if not auto_pad.startswith("SAME"):
        pads = node.get("pads", [0] * 2 * rank)
        return _Window(kernel, strides, dilations, pads[:rank], pads[rank:])
    totals = [
        max(0, (math.ceil(size / stride) - 1) * stride + (width - 1) * dilation + 1 - size)
        for size, width, stride, dilation in zip(x.shape[2:], kernel, strides, dilations)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return _Window(kernel, strides, dilations, before, after)


def in_torch_order(before: list[int], after: list[int]) -> list[int]:
    return [pad for pair in reversed(list(zip(before, after))) for pad in pair]


def _conv(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    window = _window(node, x, list(weight.shape[2:]))
    padding = window.before
    if window.before != window.after:
        x, padding = F.pad(x, in_torch_order(window.before, window.after)), [0] * len(padding)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3]
    return convolve(x, weight, bias, window.strides, padding, window.dilations, node.get("group", 1))


def _conv_transpose(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rank = x.ndim - 2
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[rank - 1]
    whole = convolve(x, weight, None, strides, groups=node.get("group", 1), dilation=dilations)
    added, auto_pad = node.get("output_padding", [0] * rank), node.get("auto_pad", "NOTSET")
    pads = node.get("pads", [0] * 2 * rank)
    before, after = pads[:rank], pads[rank:]
    if node.get("output_shape") or auto_pad.startswith("SAME"):
        wanted = node.get("output_shape", [size * stride for size, stride in zip(x.shape[2:], strides)])[-rank:]
        totals = [size + extra - length for size, extra, length in zip(whole.shape[2:], added, wanted)]
        if not node.get("output_shape"):
            totals = [max(total, 0) for total in totals]
        before = [max(total, 0) // 2 if auto_pad == "SAME_UPPER" else (max(total, 0) + 1) // 2 for total in totals]
        after = [total - pad for total, pad in zip(totals, before)]
    # Here the pads are cut off, and torch's own can only be the same at both ends.
    cut = F.pad(whole, in_torch_order([-pad for pad in before], [extra - pad for extra, pad in zip(added, after)]))
    return cut if bias is None else cut + bias.reshape(-1, *[1] * rank)


def _without_windows_past(pooled: Tensor, x: Tensor, window: _Window) -> Tensor:
    """With ceil_mode, a window must not start in the padding at the end."""
    sides = zip(x.shape[2:], window.before, window.strides)
    kept = [slice(math.ceil((size + pad) / stride)) for size, pad, stride in sides]
    return pooled[(slice(None), slice(None), *kept)]


def _max_pool(node: Node, x: Tensor) -> Tensor:
    window, ceil_mode = _window(node, x, node.get("kernel_shape")), bool(node.get("ceil_mode"))
    pool: Callable[..., Tensor] = getattr(F, f"max_pool{x.ndim - 2}d")
    if window.torch_pads_a_pool():
        return pool(x, window.kernel, window.strides, window.before, window.dilations, ceil_mode)
    padded = F.pad(x, in_torch_order(window.before, window.after), value=-math.inf)
    pooled = pool(padded, window.kernel, window.strides, 0, window.dilations, ceil_mode)
    return _without_windows_past(pooled, x, window)


def _average_pool(node: Node, x: Tensor) -> Tensor:
    window, ceil_mode = _window(node, x, node.get("kernel_shape")), bool(node.get("ceil_mode"))
    if max(window.dilations) > 1:
        raise NoGradient("the ONNX operator AveragePool is not supported with dilations")
    pool, counts_padding = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[x.ndim - 3], bool(node.get("count_include_pad"))
    if window.torch_pads_a_pool():
        return pool(x, window.kernel, window.strides, window.before, ceil_mode, counts_padding)
    pads = in_torch_order(window.before, window.after)
    pooled = pool(F.pad(x, pads), window.kernel, window.strides, 0, ceil_mode)
    if not counts_padding:
        inside = F.pad(x.new_ones(1, 1, *x.shape[2:]), pads)
        pooled = pooled / pool(inside, window.kernel, window.strides, 0, ceil_mode).clamp_min(1e-12)
    return _without_windows_past(pooled, x, window)


OPERATORS: dict[str, Operator] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": lambda node, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda node, x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "MaxPool": _max_pool,
}
