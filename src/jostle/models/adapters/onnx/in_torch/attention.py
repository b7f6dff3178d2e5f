"""Compute attention, as the standard defines it and as onnxruntime's transformers optimiser writes it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.models.adapters.onnx.in_torch.program import Node, Operator
from jostle.models.gradients.source import NoGradient


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """Turn (batch, tokens, heads * size) into (batch, heads, tokens, size). Four axes are split already."""
    return x if x.ndim == 4 else x.unflatten(2, (heads, -1)).transpose(1, 2)


def _join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _attend(node: Node, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, is_causal: bool) -> Tensor:
    """`bias` is added to the products of queries and keys."""
    if (group := query.shape[1] // key.shape[1]) > 1:  # Torch 2.4 cannot share keys between heads itself.
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    if is_causal and bias is not None:  # Only one of the two can be given to torch.
        future = query.new_full((query.shape[2], key.shape[2]), -math.inf).triu(1)
        bias, is_causal = bias + future, False
    return F.scaled_dot_product_attention(query, key, value, bias, is_causal=is_causal, scale=node.get("scale") or None)


def _refuse_unsupported(node: Node, cache: tuple[Tensor | None, ...]) -> None:
    if node.get("softcap") or node.get("do_rotary") or any(part is not None for part in cache):
        raise NoGradient(f"the ONNX operator {node.operator} is not supported with a cache, a soft cap or rotation")


def _standard(
    node: Node, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *cache: Tensor | None
) -> Tensor:
    _refuse_unsupported(node, cache)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -math.inf)
    key, value = (_split_heads(part, node.get("kv_num_heads")) for part in (key, value))
    attended = _attend(
        node, _split_heads(query, node.get("q_num_heads")), key, value, mask, bool(node.get("is_causal"))
    )
    return _join_heads(attended) if query.ndim == 3 else attended


def _mask_as_bias(node: Node, mask: Tensor, rows: int, keys: int) -> Tensor:
    """A mask has a 1 for each key that counts. With one axis, it gives where each row's keys end, and then start."""
    if mask.ndim > 3 or (mask.ndim == 1 and len(mask) not in (rows, 2 * rows)):
        raise NoGradient(f"the ONNX operator {node.operator} is not supported with a mask of shape {tuple(mask.shape)}")
    if mask.ndim == 1:
        positions = torch.arange(keys, device=mask.device)
        starts = mask[rows:, None] if len(mask) > rows else 0
        mask = (positions >= starts) & (positions < mask[:rows, None])
    bias = torch.where(mask > 0, 0.0, node.get("mask_filter_value", -10000.0))
    return bias.reshape(len(bias), 1, -1, bias.shape[-1])


def _multi_head(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *cache: Tensor | None,
) -> Tensor:
    _refuse_unsupported(node, cache)
    if key is None or value is None:
        raise NoGradient("the ONNX operator MultiHeadAttention is not supported with packed keys and values")
    if bias is not None:
        width = query.shape[-1]
        query = query + bias[:width]
        if key.ndim == 3:  # Keys and values that are split into heads have their bias already.
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    query, key, value = (_split_heads(part, node.get("num_heads")) for part in (query, key, value))
    if mask is not None:
        hidden = _mask_as_bias(node, mask, len(query), key.shape[2])
        attention_bias = hidden if attention_bias is None else attention_bias + hidden
    return _join_heads(_attend(node, query, key, value, attention_bias, bool(node.get("unidirectional"))))


def _with_projections(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
) -> Tensor:
    projected = F.linear(x, weight.T, bias)
    query, key, value = torch.split(projected, node.get("qkv_hidden_sizes", weight.shape[1] // 3), -1)
    return _multi_head(node, query, key, value, None, mask, attention_bias, past)


def _attention(node: Node, *inputs: Tensor) -> Tensor:
    """Both operators have this name, and only onnxruntime's has num_heads."""
    return _with_projections(node, *inputs) if node.get("num_heads") else _standard(node, *inputs)


OPERATORS: dict[str, Operator] = {"Attention": _attention, "MultiHeadAttention": _multi_head}
