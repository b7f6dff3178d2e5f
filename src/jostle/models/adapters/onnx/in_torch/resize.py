"""Resample tensors. Resize multiplies each axis by a matrix, since `F.interpolate` has few of ONNX's conventions."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.models.adapters.onnx.in_torch.program import Node, Operator
from jostle.models.gradients.source import NoGradient

_TO_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda position: torch.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: torch.floor(position + 0.5),
    "floor": torch.floor,
    "ceil": torch.ceil,
}


def _resize(
    node: Node, x: Tensor, region: Tensor | None = None, scales: Tensor | None = None, sizes: Tensor | None = None
) -> Tensor:
    if node.opset < 11:
        scales = region
    if node.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NoGradient("the ONNX operator Resize is not supported with keep_aspect_ratio_policy")
    axes = node.get("axes", range(x.ndim))
    if sizes is not None and sizes.numel():
        lengths = sizes.tolist()
        factors = [length / x.shape[axis] for axis, length in zip(axes, lengths)]
    else:
        factors = node.given("scales", scales)
        # The product is in float32.
        lengths = [int(torch.tensor(factor) * x.shape[axis]) for axis, factor in zip(axes, factors)]
    for axis, factor, length in zip(axes, factors, lengths):
        if factor != 1:
            weights = _weights(node, x.shape[axis], length, factor).to(x)
            x = F.linear(x.movedim(axis, -1), weights).movedim(-1, axis)
    return x


def _source_positions(node: Node, size: int, length: int, factor: float) -> Tensor:
    mode = node.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 11 else "asymmetric")
    targets = torch.arange(length, dtype=torch.float32)
    if mode == "asymmetric":
        return targets / factor
    if mode == "align_corners" or (mode == "pytorch_half_pixel" and length == 1):
        return targets * (size - 1) / max(length - 1, 1)
    if mode == "tf_half_pixel_for_nn":
        return (targets + 0.5) / factor
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return (targets + 0.5) / factor - 0.5
    raise NoGradient(f"the ONNX operator Resize is not supported with {mode}")


def _default_rounding(node: Node, factor: float) -> str:
    """Before opset 11 the standard names no rounding, and onnxruntime rounds up if it shrinks."""
    if node.opset >= 11:
        return "round_prefer_floor"
    return "ceil" if factor < 1 else "floor"


def _weights(node: Node, size: int, length: int, factor: float) -> Tensor:
    positions, mode = _source_positions(node, size, length, factor), node.get("mode", "nearest")
    if mode == "nearest":
        rounded = _TO_NEAREST[node.get("nearest_mode", _default_rounding(node, factor))]
        return F.one_hot(rounded(positions).long().clamp(0, size - 1), size)
    narrowing = min(factor, 1) if node.get("antialias") else 1
    reach = int(2 / narrowing) + 1
    sources = torch.arange(-reach, size + reach)
    distance = (positions[:, None] - sources).abs() * narrowing
    weights = _cubic(distance, node.get("cubic_coeff_a", -0.75)) if mode == "cubic" else F.relu(1 - distance)
    if node.get("exclude_outside"):
        weights = weights[:, reach:-reach]
    else:
        weights = torch.zeros(length, size).index_add(1, sources.clamp(0, size - 1), weights)
    return weights / weights.sum(1, keepdim=True)


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance.square() + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance <= 1, near, far * (distance < 2))


def _grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    mode = node.get("mode", "linear")
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return F.grid_sample(x, grid, mode, node.get("padding_mode", "zeros"), bool(node.get("align_corners")))


OPERATORS: dict[str, Operator] = {"GridSample": _grid_sample, "Resize": _resize, "Upsample": _resize}
