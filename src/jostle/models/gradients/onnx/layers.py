"""Products of matrices, normalisation and attention."""

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.models.gradients.onnx.program import Node, Operator
from jostle.models.gradients.source import NoGradient


def _gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    rows, weight = a.T if node.get("transA") else a, b if node.get("transB") else b.T
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    if alpha == beta == 1 and (c is None or c.shape == weight.shape[:1]):
        return F.linear(rows, weight, c)
    product: Tensor = F.linear(rows, weight) * alpha
    return product if c is None else product + c * beta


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
    repeats = x.shape[1] // len(scale)  # before opset 21 there is one scale for each group
    scale, bias = scale.repeat_interleave(repeats), bias.repeat_interleave(repeats)
    return F.group_norm(x, node.get("num_groups", x.shape[1]), scale, bias, node.get("epsilon", 1e-5))


def _attention(
    node: Node, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *cache: Tensor | None
) -> Tensor:
    if node.get("softcap") or node.get("num_heads") or any(part is not None for part in cache):
        raise NoGradient("the ONNX operator Attention is not supported with a cache, a soft cap or packed weights")
    heads_are_joined = query.ndim == 3
    if heads_are_joined:
        query = query.unflatten(2, (node.get("q_num_heads"), -1)).transpose(1, 2)
        key, value = (part.unflatten(2, (node.get("kv_num_heads"), -1)).transpose(1, 2) for part in (key, value))
    attended = F.scaled_dot_product_attention(
        query,
        key,
        value,
        attn_mask=mask,
        is_causal=bool(node.get("is_causal")),
        scale=node.get("scale"),
        enable_gqa=query.shape[1] != key.shape[1],
    )
    return attended.transpose(1, 2).flatten(2) if heads_are_joined else attended


OPERATORS: dict[str, Operator] = {
    "Attention": _attention,
    "BatchNormalization": _batch_norm,
    "Einsum": lambda node, *inputs: torch.einsum(node.get("equation"), *inputs),
    "Gemm": _gemm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": lambda node, x: F.normalize(x, node.get("p", 2), node.get("axis", -1)),
    "MatMul": lambda node, a, b: F.linear(a, b) if node.get("transB") else torch.matmul(a, b),
    "RMSNormalization": _rms_norm,
}
