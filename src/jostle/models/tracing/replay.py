"""Run a tape's operations again with autograd on, giving each flat step a slope. Values stay as they were."""

from typing import Any

import torch
from torch import Tensor

from jostle.goals.answers import with_gradient_of as straight_through
from jostle.models.torch_settings import under_autocast
from jostle.models.tracing import quantised, steps
from jostle.models.tracing.node import Kind, TapeNode, ancestors, mapped

_RAMP_WIDTH = 0.4  # This is a share of the spread of the values that a threshold cuts.
_CASTS = {"long", "int", "byte", "to", "type", "type_as"}

Values = dict[TapeNode, Any]


def replay(nodes: list[TapeNode], batch: Tensor, wanted: list[TapeNode]) -> list[Tensor]:
    values: Values = {}
    for node in ancestors(nodes, wanted):
        values[node] = batch if node.kind is Kind.INPUT else replayed(node, values)
    return [values[node] for node in wanted]


def replayed(node: TapeNode, values: Values) -> Any:
    """Return a node's value from those of the nodes before it."""
    args, kwargs = _arguments(node, values)
    if node.kind is Kind.CALL:
        with under_autocast(node.autocast):
            return _call(node, args, kwargs)
    assert node.value is not None
    if node.kind is Kind.LOOKUP:
        return straight_through(node.value, _soft_lookup(node.slope * args[0], args[1], node.value))
    argument = step_argument(node, values)
    if node.kind in (Kind.COMPARISON, Kind.JUMP) and (staircase := steps.staircase_of(node)):
        width = _RAMP_WIDTH * argument.detach().float().std(correction=0) + 1e-12
        return straight_through(node.value.to(argument.dtype), staircase.expected_at(argument, width))
    return straight_through(node.value, node.slope * argument.to(node.value.device))


def step_argument(node: TapeNode, values: Values) -> Tensor:
    """Return what a step is a function of. For a comparison, that is the lead of the side that must be larger."""
    args, kwargs = _arguments(node, values)
    argument: Tensor = args[0]
    if node.kind is not Kind.COMPARISON:
        return argument
    excess: Tensor = argument - (args[1] if len(args) > 1 else kwargs["other"])
    return excess if node.name.startswith("g") else -excess


def _arguments(node: TapeNode, values: Values) -> tuple[tuple[Any, ...], dict[str, Any]]:
    def value_of(leaf: Any) -> Any:
        if isinstance(leaf, TapeNode):
            return values[leaf]
        return leaf.detach() if isinstance(leaf, Tensor) and leaf.requires_grad else leaf

    args, kwargs = mapped(value_of, (node.args, node.kwargs))
    return args, kwargs


def _call(node: TapeNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In a replay, a comparison gives a number from 0 to 1, so whatever takes a boolean is done by arithmetic."""
    if (in_floats := quantised.in_floats(node)) is not None:
        return in_floats(*args, **kwargs)
    name = node.name.rstrip("_")
    if name == "where":
        return _where(args[1], args[0], args[2]) if node.function is Tensor.where else _where(*args)
    if name == "masked_fill":
        return _where(args[1], args[2] if len(args) > 2 else kwargs["value"], args[0])
    if name in ("logical_not", "invert"):
        return 1 - args[0]
    if name in ("logical_and", "and"):
        return args[0] * args[1]
    if name in ("logical_or", "or"):
        return args[0] + args[1] - args[0] * args[1]
    if node.discrete and name in _CASTS:
        return args[0]
    if node.in_place:
        args = (args[0].clone(), *args[1:])
    result = node.function(*args, **kwargs)
    return args[0] if name == "setitem" else result


def _where(condition: Tensor, chosen: Any, other: Any) -> Tensor:
    if not condition.is_floating_point():
        return torch.where(condition.bool(), chosen, other)
    is_chosen = condition > 0.5
    result = torch.where(is_chosen, chosen, other)
    jump = torch.as_tensor(chosen - other).detach().nan_to_num(0, 0, 0)
    return result + (condition - is_chosen.to(condition.dtype)) * jump


def _soft_lookup(scores: Tensor, table: Tensor, chosen: Tensor) -> Tensor:
    """Return a mean of the rows whose scores are near the top: about twice as many as were chosen."""
    count = min(2 * (chosen.shape[1] if chosen.ndim == 3 else 1) + 1, scores.shape[1])
    top = scores.detach().topk(count, 1).values
    mean = (scores / ((top[:, :1] - top[:, -1:]) / 2 + 1e-12)).softmax(1) @ table.to(scores.dtype)
    return mean[:, None].expand_as(chosen) if chosen.ndim == 3 else mean
