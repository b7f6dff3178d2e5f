"""Run the reductions, and the operators that treat each value alone."""

from collections.abc import Callable
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.models.adapters.onnx.in_torch.program import Node, Operator

# By ONNX's number for the type. Every other type is one of floats, and is computed in float32.
EXACT_TYPES = {
    2: torch.uint8,
    3: torch.int8,
    4: torch.uint16,
    5: torch.int16,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    12: torch.int64,
    13: torch.int64,
}


def _plain(function: Callable[..., Tensor]) -> Operator:
    return lambda node, *inputs: function(*inputs)


def _variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    return lambda node, *inputs: reduce(function, inputs)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc")


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    is_number = exponent.ndim == 0 and not exponent.requires_grad  # A plain number is much faster than a tensor.
    return torch.pow(base, exponent.item() if is_number else exponent).to(base.dtype)


def _clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if any(bound is not None and bound.requires_grad for bound in (low, high)):
        return torch.clamp(x, low, high)
    lowest = node.get("min") if low is None else low.item()
    highest = node.get("max") if high is None else high.item()
    return x if lowest is None and highest is None else torch.clamp(x, lowest, highest)


def _hard_sigmoid(node: Node, x: Tensor) -> Tensor:
    slope, offset = node.get("alpha", 0.2), node.get("beta", 0.5)
    if abs(slope - 1 / 6) < 1e-7 and offset == 0.5:
        return F.hardsigmoid(x)
    return torch.clamp(x * slope + offset, 0, 1)


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Operator:
    def operator(node: Node, x: Tensor) -> Tensor:
        if node.opset >= 13:
            return function(x, node.get("axis", -1))
        return function(x.flatten(node.get("axis", 1)), -1).reshape(x.shape)

    return operator


def _reduction(function: Callable[..., Tensor]) -> Operator:
    def operator(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
        chosen = node.given("axes", axes)
        if chosen in (None, []):
            if node.get("noop_with_empty_axes"):  # Each value is reduced alone, and so may still be squared.
                return function(x.unsqueeze(-1), dim=[-1], keepdim=False)
            chosen = list(range(x.ndim))
        return function(x, dim=chosen, keepdim=bool(node.get("keepdims", 1)))

    return operator


def _product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in dim), reverse=True):
        x = x.prod(axis, keepdim)
    return x


def _cumulative_sum(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    along = int(axis)
    sums = x.flip(along).cumsum(along).flip(along) if node.get("reverse") else x.cumsum(along)
    return (sums - x if node.get("exclusive") else sums).to(x.dtype)


def _position_of(function: Callable[..., Tensor]) -> Operator:
    def operator(node: Node, x: Tensor) -> Tensor:
        axis, keep = node.get("axis", 0), bool(node.get("keepdims", 1))
        if node.get("select_last_index"):
            return function(x.flip(axis), axis, keep).neg().add(x.shape[axis] - 1)
        return function(x, axis, keep)

    return operator


_WITHOUT_SETTINGS: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Acos": torch.acos,
    "Acosh": torch.acosh,
    "Add": torch.add,
    "And": torch.logical_and,
    "Asin": torch.asin,
    "Asinh": torch.asinh,
    "Atan": torch.atan,
    "Atanh": torch.atanh,
    "Ceil": torch.ceil,
    "Cos": torch.cos,
    "Cosh": torch.cosh,
    "Div": _divide,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "HardSwish": F.hardswish,
    "IsNaN": torch.isnan,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "Mish": F.mish,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pow": _power,
    "Reciprocal": torch.reciprocal,
    "Relu": F.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Sinh": torch.sinh,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tan": torch.tan,
    "Tanh": torch.tanh,
    "Where": torch.where,
    "Xor": torch.logical_xor,
}

OPERATORS: dict[str, Operator] = {
    **{name: _plain(function) for name, function in _WITHOUT_SETTINGS.items()},
    "Affine": lambda node, x: x * node.get("alpha", 1.0) + node.get("beta", 0.0),
    "ArgMax": _position_of(torch.argmax),
    "ArgMin": _position_of(torch.argmin),
    "Cast": lambda node, x: x.to(EXACT_TYPES.get(node.get("to"), torch.float32)),
    "CastLike": lambda node, x, like: x.to(like.dtype),
    "Celu": lambda node, x: F.celu(x, node.get("alpha", 1.0)),
    "Clip": _clip,
    "CumSum": _cumulative_sum,
    "Elu": lambda node, x: F.elu(x, node.get("alpha", 1.0)),
    "Gelu": lambda node, x: F.gelu(x, approximate=node.get("approximate", "none")),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda node, x: F.leaky_relu(x, node.get("alpha", 0.01)),
    "LogSoftmax": _softmax(torch.log_softmax),
    "Max": _variadic(torch.maximum),
    "Mean": lambda node, *inputs: reduce(torch.add, inputs) / len(inputs),
    "Min": _variadic(torch.minimum),
    "Mod": lambda node, a, b: torch.fmod(a, b) if node.get("fmod") else torch.remainder(a, b),
    "PRelu": lambda node, x, slope: torch.where(x > 0, x, x * slope),
    "ReduceL1": _reduction(lambda x, **over: x.abs().sum(**over)),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceLogSum": _reduction(lambda x, **over: x.sum(**over).log()),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, **over: x.square().sum(**over)),
    "ScaledTanh": lambda node, x: torch.tanh(x * node.get("beta", 1.0)) * node.get("alpha", 1.0),
    "Selu": lambda node, x: F.elu(x, node.get("alpha", 1.67326319)) * node.get("gamma", 1.05070102),
    "Softmax": _softmax(torch.softmax),
    "Sum": _variadic(torch.add),
    "Swish": lambda node, x: x * torch.sigmoid(x * node.get("alpha", 1.0)),
    "ThresholdedRelu": lambda node, x: F.threshold(x, node.get("alpha", 1.0), 0.0),
}
