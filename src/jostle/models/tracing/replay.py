"""Run a tape's operations again with autograd on, giving each flat step a slope. Values stay as they were."""

from typing import Any

import torch
from torch import Tensor

from jostle.goals.answers import with_gradient_of as straight_through
from jostle.models.tracing import quantised
from jostle.models.tracing.node import Kind, Node, ancestors, mapped

_RAMP_WIDTH = 0.25  # of the spread of the values that a threshold cuts
_SATURATION = 8  # beyond which a sigmoid or tanh is flat
_MOSTLY_SATURATED = 0.8  # of its values, for one to count as a threshold
_TO_WHOLE_NUMBERS = {"long", "int", "byte"}


def replay(nodes: list[Node], batch: Tensor, wanted: list[Node]) -> list[Tensor]:
    values: dict[Node, Any] = {}

    def value_of(leaf: Any) -> Any:
        if isinstance(leaf, Node):
            return values[leaf]
        return leaf.detach() if isinstance(leaf, Tensor) and leaf.requires_grad else leaf

    for node in ancestors(nodes, wanted):
        args, kwargs = mapped(value_of, (node.args, node.kwargs))
        values[node] = batch if node.kind is Kind.INPUT else _step(node, args, kwargs)
    return [values[node] for node in wanted]


def _step(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if node.kind is Kind.CALL:
        return _call(node, args, kwargs)
    assert node.value is not None
    if node.kind is Kind.COMPARISON:
        excess = args[0] - (args[1] if len(args) > 1 else kwargs["other"])
        return straight_through(node.value.to(excess.dtype), _ramp(excess if node.name[0] == "g" else -excess))
    if node.kind is Kind.LOOKUP:
        return straight_through(node.value, _soft_lookup(node.slope * args[0], args[1], node.value))
    return straight_through(node.value, node.slope * args[0].to(node.value.device))


def _call(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (in_floats := quantised.in_floats(node)) is not None:
        return in_floats(*args, **kwargs)
    if node.name == "where":
        return _where(node, *args)
    if node.discrete and node.name in _TO_WHOLE_NUMBERS | {"to", "type", "type_as"}:
        return args[0]
    if node.in_place:
        args = (args[0].clone(), *args[1:])
    result = node.function(*args, **kwargs)
    if node.name in ("sigmoid", "tanh") and (args[0].abs() > _SATURATION).float().mean() > _MOSTLY_SATURATED:
        return straight_through(result, _ramp(args[0]))
    return args[0] if node.name == "setitem" else result


def _where(node: Node, *args: Any) -> Tensor:
    """The jump between its two sides gets the slope of the condition."""
    as_method = node.function is Tensor.where
    condition, chosen, other = (args[1], args[0], args[2]) if as_method else args
    result: Tensor = torch.where(condition.bool(), chosen, other)
    if not condition.requires_grad:
        return result
    jump = torch.as_tensor(chosen - other).detach().nan_to_num(0, 0, 0)
    return torch.addcmul(result, condition - condition.detach(), jump)


def _soft_lookup(scores: Tensor, table: Tensor, chosen: Tensor) -> Tensor:
    """A mean of the rows whose scores are near the top: about twice as many as were chosen."""
    count = min(2 * (chosen.shape[1] if chosen.ndim == 3 else 1) + 1, scores.shape[1])
    top = scores.detach().topk(count, 1).values
    mean = (scores / ((top[:, :1] - top[:, -1:]) / 2 + 1e-12)).softmax(1) @ table.to(scores.dtype)
    return mean[:, None].expand_as(chosen) if chosen.ndim == 3 else mean


def _ramp(excess: Tensor) -> Tensor:
    width = _RAMP_WIDTH * excess.detach().float().std(correction=0) + 1e-12
    return torch.sigmoid(excess / width)
