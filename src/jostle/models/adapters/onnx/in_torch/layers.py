"""Run the matrix products and the normalisation layers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.models.adapters.onnx.in_torch.program import Node, Operator


def _gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    rows = a.T if node.get("transA") else a
    weight = b if node.get("transB") else b.T
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    if alpha == beta == 1 and (c is None or c.shape == weight.shape[:1]):
        return F.linear(rows, weight, c)
    product: Tensor = F.linear(rows, weight) * alpha
    return product if c is None else product + c * beta


def _fused_matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    def arranged(x: Tensor, name: str) -> Tensor:
        x = x.movedim(0, -2) if node.get(f"transBatch{name}") else x
        return x.mT if node.get(f"trans{name}") and x.ndim > 1 else x

    product: Tensor = torch.matmul(arranged(a, "A"), arranged(b, "B")) * node.get("alpha", 1.0)
    return product


def _batch_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    epsilon = node.get("epsilon", 1e-5)
    if node.get("training_mode"):
        return F.batch_norm(x, None, None, scale, bias, training=True, eps=epsilon)
    return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    shape, epsilon = x.shape[node.get("axis", -1) :], node.get("epsilon", 1e-5)
    if scale.shape == shape and (bias is None or bias.shape == shape):
        return F.layer_norm(x, shape, scale, bias, epsilon)
    scaled = F.layer_norm(x, shape, eps=epsilon) * scale
    return scaled if bias is None else scaled + bias


def _rms_norm(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    return F.rms_norm(x, list(x.shape[node.get("axis", -1) :]), eps=node.get("epsilon", 1e-5)) * scale


def _group_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    repeats = x.shape[1] // len(scale)  # Before opset 21 there is one scale for each group.
    scale, bias = scale.repeat_interleave(repeats), bias.repeat_interleave(repeats)
    return F.group_norm(x, node.get("num_groups", x.shape[1]), scale, bias, node.get("epsilon", 1e-5))


def _skip_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, shift: Tensor | None = None, bias: Tensor | None = None
) -> tuple[Tensor, None, None, Tensor]:
    """The last output is the sum itself, which the next layer takes as its own skip."""
    total = x + skip if bias is None else x + skip + bias
    return F.layer_norm(total, total.shape[-1:], scale, shift, node.get("epsilon", 1e-12)), None, None, total


def _skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, None, None, Tensor]:
    total = x + skip if bias is None else x + skip + bias
    return F.rms_norm(total, [total.shape[-1]], scale, node.get("epsilon", 1e-12)), None, None, total


def _local_response_norm(node: Node, x: Tensor) -> Tensor:
    alpha, beta, bias = node.get("alpha", 1e-4), node.get("beta", 0.75), node.get("bias", 1.0)
    return F.local_response_norm(x, node.get("size"), alpha, beta, bias)


OPERATORS: dict[str, Operator] = {
    "BatchNormalization": _batch_norm,
    "Einsum": lambda node, *inputs: torch.einsum(node.get("equation"), *inputs),
    "FusedMatMul": _fused_matmul,
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LRN": _local_response_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": lambda node, x: F.normalize(x, node.get("p", 2), node.get("axis", -1)),
    "MatMul": lambda node, a, b: F.linear(a, b) if node.get("transB") else torch.matmul(a, b),
    "RMSNormalization": _rms_norm,
    "SimplifiedLayerNormalization": _rms_norm,
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_rms_norm,
    "TransposeMatMul": _fused_matmul,
}
