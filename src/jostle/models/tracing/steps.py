"""Recognise the operations that are flat almost everywhere, and work out where their steps lie."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from jostle.models.tracing.node import Kind, TapeNode

_JUMPS = {"sign", "sgn", "heaviside"}
_ROUNDING = {"round", "floor", "ceil", "trunc", "fix", "bernoulli", "fake_quantize_per_tensor_affine"}
_WHOLE_DIVISION = {"floordiv", "floor_divide"}
_SQUASHING = {"sigmoid", "tanh", "erf", "hardtanh", "hardsigmoid", "clamp", "clip"}
_SATURATION = 8  # A squashing function is flat where its argument is this many times its largest value.
_MOSTLY_SATURATED = 0.8  # With this share of its values flat, a squashing function counts as a jump.
_MOST_LEVELS = 17  # Finer stairs are treated as a straight line.
_SAMPLE_SIZE = 8191


@dataclass(frozen=True)
class Staircase:
    """A staircase starts at `base`, and changes by `rises[k]` where its argument passes `edges[k]`."""

    base: float
    edges: tuple[float, ...]
    rises: tuple[float, ...]

    def at(self, values: Tensor) -> Tensor:
        terms = (rise * (values > edge).to(values.dtype) for edge, rise in zip(self.edges, self.rises))
        return sum(terms, values * 0 + self.base)

    def expected_at(self, values: Tensor, width: Tensor) -> Tensor:
        """Return its mean over Gaussian noise around `values`, whose standard deviation is `width`."""
        scale = 0.5**0.5 / width
        terms = (rise / 2 * torch.erf((values - edge) * scale) for edge, rise in zip(self.edges, self.rises))
        return sum(terms, values.new_tensor(self.base + sum(self.rises) / 2))


UNIT_STEP = Staircase(0.0, (0.0,), (1.0,))


def argument_if_step_is_possible(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    """Return a copy of the first argument of a call that may be a step, since the call may overwrite it."""
    name = name.rstrip("_")
    divides_whole = name in _WHOLE_DIVISION or (name == "div" and bool(kwargs.get("rounding_mode")))
    is_possible = name in _JUMPS | _ROUNDING | _SQUASHING or (divides_whole and isinstance(args[-1], int | float))
    return args[0].detach().clone() if is_possible and args and isinstance(args[0], Tensor) else None


def hides_a_jump(node: TapeNode) -> bool:
    """Return whether the node is a TorchScript module that calls `sign` or the like, out of the tape's sight."""
    if not isinstance(node.function, torch.jit.ScriptModule):
        return False
    graph: Any = node.function.inlined_graph
    return any(graph.findAllNodes(f"aten::{name}{suffix}") for name in _JUMPS for suffix in ("", "_"))


def mark_if_step(node: TapeNode, argument: Tensor, result: Tensor) -> None:
    name = node.name.rstrip("_")
    if not isinstance(node.args[0], TapeNode) or argument.shape != result.shape or result.is_quantized:
        return
    if name in _SQUASHING and not _is_saturated(argument, result.detach()):
        return
    node.kind = Kind.JUMP if name in _JUMPS | _SQUASHING else Kind.STAIRS
    node.value = result.detach().clone()
    node.argument = argument
    if "div" in name:
        node.slope = 1 / float(node.args[1])


def _is_saturated(argument: Tensor, result: Tensor) -> bool:
    is_flat = argument.abs() > _SATURATION * result.abs().amax()
    jumps_at_zero = bool(argument.amin() < 0 < argument.amax())
    return jumps_at_zero and float(is_flat.float().mean()) > _MOSTLY_SATURATED


def staircase_of(node: TapeNode) -> Staircase | None:
    """Return the steps of a node, or None if it has none or if a straight line describes it as well."""
    if node.kind is Kind.COMPARISON:
        return UNIT_STEP
    if node.argument is None or node.value is None:
        return None
    arguments, values = _sample(node.argument), _sample(node.value)
    if node.kind is not Kind.JUMP:
        return _fitted_staircase(arguments, values)
    lowest = -1.0 if node.name.rstrip("_") in ("sign", "sgn") else float(values.min())
    highest = 1.0 if node.name.rstrip("_") in _JUMPS else float(values.max())
    return Staircase(lowest, (0.0,), (highest - lowest,))


def follows_a_step(node: TapeNode) -> bool:
    """Return whether a step's argument has next to no values between its extremes, as in `sign(sign(x) + 0.1)`."""
    source = node.args[0]
    while isinstance(source, TapeNode) and source.kind is Kind.CALL and _is_scalar_arithmetic(source):
        source = source.parents[0]
    return isinstance(source, TapeNode) and source.kind in (Kind.JUMP, Kind.COMPARISON)


def _is_scalar_arithmetic(node: TapeNode) -> bool:
    constants = [one for one in node.args if isinstance(one, Tensor)]
    if len(node.parents) != 1 or node.parents[0].shape != node.shape:
        return False
    return all(constant.numel() == 1 for constant in constants)


def _sample(values: Tensor) -> Tensor:
    stride = (values.numel() // _SAMPLE_SIZE) | 1  # An odd stride does not keep landing on the same unit.
    return values.flatten()[::stride].float().cpu()


def _fitted_staircase(arguments: Tensor, values: Tensor) -> Staircase | None:
    """Read the steps from what went in and what came out. That also works for code that torch cannot see."""
    arguments, order = arguments.sort()
    values = values[order]
    changes = values.diff().nonzero()[:, 0]
    if not 0 < len(changes) < _MOST_LEVELS:
        return None
    edges = (arguments[changes] + arguments[changes + 1]) / 2
    return Staircase(float(values[0]), tuple(edges.tolist()), tuple(values.diff()[changes].tolist()))
