"""Run the operators that read or write values at given positions."""

import math

import torch
from torch import Tensor

from jostle.models.adapters.onnx.in_torch.program import Node, Operator

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.get("axis", 0) % x.ndim
    if indices.ndim == 0:
        return x.select(axis, int(indices))
    positions = indices.to(x.device, torch.int64).flatten() % x.shape[axis]
    return torch.unflatten(x.index_select(axis, positions), axis, indices.shape)


def _gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.get("axis", 0)
    return x.gather(axis, indices.long() % x.shape[axis])


def _flat_positions(indices: Tensor, sizes: torch.Size) -> Tensor:
    """Turn the coordinates on the last axis, which may be negative, into positions in a flattened tensor."""
    positions = torch.zeros_like(indices[..., 0], dtype=torch.int64)
    for coordinates, size in zip(indices.unbind(-1), sizes):
        positions = positions * size + coordinates % size
    return positions


def _gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    start = node.get("batch_dims", 0)
    stop = start + indices.shape[-1]
    batches, places = math.prod(x.shape[:start]), math.prod(x.shape[start:stop])
    positions = _flat_positions(indices, x.shape[start:stop]).reshape(batches, -1)
    positions = positions + places * torch.arange(batches, device=x.device)[:, None]
    picked = x.flatten(0, stop - 1).index_select(0, positions.flatten())
    return picked.reshape(indices.shape[:-1] + x.shape[stop:])


def _scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axis, reduction = node.get("axis", 0), node.get("reduction", "none")
    positions = indices.long() % x.shape[axis]
    if reduction == "none":
        return x.scatter(axis, positions, updates)
    return x.scatter_reduce(axis, positions, updates, _REDUCTIONS[reduction])


def _scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    depth = indices.shape[-1]
    slices = x.reshape(math.prod(x.shape[:depth]), math.prod(x.shape[depth:]))
    positions = _flat_positions(indices, x.shape[:depth]).reshape(-1, 1).expand(-1, slices.shape[1])
    return _scatter_elements(node, slices, positions, updates.reshape(positions.shape)).reshape(x.shape)


def _one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    count, positions = int(depth), indices.long()[..., None]
    classes = torch.arange(count, device=indices.device)
    is_hot = (positions == classes) | (positions == classes - count)
    return torch.where(is_hot, values[1], values[0]).movedim(-1, node.get("axis", -1))


def _triangle(node: Node, x: Tensor, diagonal: Tensor | None = None) -> Tensor:
    keep = torch.triu if node.get("upper", 1) else torch.tril
    return keep(x, 0 if diagonal is None else int(diagonal))


OPERATORS: dict[str, Operator] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Trilu": _triangle,
}
