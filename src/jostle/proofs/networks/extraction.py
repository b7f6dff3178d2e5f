"""From the tape of a forward pass to a `Network`. Each step is checked against the operation that it stands for."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from jostle.models.tracing.node import Kind, Node, ancestors, leaves, mapped
from jostle.models.tracing.tape import Tape
from jostle.proofs.claims import NoProof
from jostle.proofs.networks.layers import Affine, Average, Convolution, Dense, Gather, Map, Network, Rectifier, Scale

_IDENTITIES = {"identity", "copy", "clone", "contiguous", "to", "type", "type_as", "float", "double", "cpu", "cuda"}
_ELEMENTWISE = {"add", "radd", "sub", "rsub", "neg", "mul", "rmul", "div", "truediv", "true_divide", "batch_norm"}
_ELEMENTWISE |= {"dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"}
_REARRANGING = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "getitem"}
_REARRANGING |= {"pad", "cat", "concat", "flip", "slice", "narrow", "movedim", "view_as", "reshape_as"}
_AVERAGING = {"mean", "sum", *(f"{kind}avg_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3))}
_CLAMPING = {"relu", "relu6", "hardtanh", "clamp", "clip", "clamp_min", "leaky_relu"}
_PRECISE = (torch.float32, torch.float64)
_MOST_RECTIFIERS = 100_000
_FAR = 1e9  # beyond any limit of a clamp
_AGREEMENT = 1e-9  # of a step with its operation, relative


class Extractor:
    def __init__(self, tape: Tape) -> None:
        self._tape, self._rows = tape, tape.input.shape[0]
        self._network = Network(math.prod(tape.input.shape[1:]), [])
        self._positions = {tape.input: 0}
        self._device = tape.device
        self._random = torch.Generator().manual_seed(0)

    def network(self, output: Node) -> Network:
        if self._tape.cuts:
            raise NoProof(f"the forward pass takes values out of torch, or decides by them ({self._tape.cuts[0]})")
        nodes = ancestors(self._tape.nodes, [output])[1:]
        bends = [node for node in nodes if node.name.rstrip("_") in _CLAMPING | {"max_pool2d"}]
        if (count := sum(node.args[0].shape[1:].numel() for node in bends if node.args)) > _MOST_RECTIFIERS:
            raise NoProof(f"the network is too large, with {count:,} ReLUs where the limit is {_MOST_RECTIFIERS:,}")
        for node in nodes:
            self._positions[node] = self._step(node)
        self._scaled(self._positions[output], 1.0, 0.0)
        return self._network

    def _step(self, node: Node) -> int:
        name = node.name.rstrip("_")
        if node.kind is not Kind.CALL or node.shape[:1] != (self._rows,) or node.dtype not in _PRECISE:
            raise NoProof(f"the operation {name!r} is not covered")
        if name in _IDENTITIES and node.parents[-1].shape == node.shape and len(node.parents) == 1:
            return self._positions[node.parents[0]]
        if any(_varies_by_row(leaf, node) for leaf in leaves((node.args, node.kwargs))):
            raise NoProof(f"the operation {name!r} takes a tensor of unknown origin, such as noise")
        try:
            position = self._translated(name, node)
            self._require_agreement(name, node, position)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise NoProof(f"this use of the operation {name!r} is not covered") from error
        return position

    def _translated(self, name: str, node: Node) -> int:
        alone = len(node.parents) == 1
        first = alone and node.args[0] is node.parents[0]
        linear = name in ("add", "sub") or (alone if "div" not in name else first and not node.kwargs)
        if name in _ELEMENTWISE and linear:
            if any(parent.shape != node.shape for parent in node.parents):
                raise NoProof(f"the operation {name!r} spreads a value over others, which is not covered")
            return self._affine(node, lambda parent: Scale(self._response(node, parent).flatten()))
        if name in _REARRANGING:
            return self._affine(node, lambda parent: self._gather(node, parent))
        if name in ("linear", "matmul", "mm") and first and node.args[1].ndim == 2:
            weights = _in_float64(node.args[1])
            return self._affine(node, lambda parent: Dense(weights if name == "linear" else weights.T))
        if name in ("conv1d", "conv2d", "conv3d") and first:
            return self._affine(node, lambda parent: _convolution(node, parent))
        if name in _AVERAGING and first:
            return self._affine(node, lambda parent: Average(lambda x: _run(node, {parent: x}), parent.shape[1:]))
        if name in _CLAMPING and first:
            return self._clamp(name, node)
        if name == "max_pool2d" and first:
            return self._max_pool(node)
        raise NoProof(f"the operation {name!r} is not covered")

    def _affine(self, node: Node, map_of: Callable[[Node], Map]) -> int:
        terms = [(self._positions[parent], map_of(parent)) for parent in dict.fromkeys(node.parents)]
        return self._network.add(Affine(terms, self._at(node)[0].flatten()))

    def _at(self, node: Node, given: dict[Node, Tensor] | None = None) -> Tensor:
        """The operation's value where its inputs are zero, unless they are given."""
        zeros = {parent: torch.zeros(parent.shape, dtype=torch.float64, device=self._device) for parent in node.parents}
        return _run(node, zeros | (given or {}))

    def _response(self, node: Node, parent: Node) -> Tensor:
        ones = torch.ones(parent.shape, dtype=torch.float64, device=self._device)
        return (self._at(node, {parent: ones}) - self._at(node))[0]

    def _gather(self, node: Node, parent: Node) -> Gather:
        count = math.prod(parent.shape[1:])
        numbers = torch.arange(1, count + 1, dtype=torch.float64, device=self._device).repeat(self._rows)
        sources = (self._at(node, {parent: numbers.view(parent.shape)}) - self._at(node))[0].flatten()
        return Gather(sources.round().long() - 1, count)

    def _clamp(self, name: str, node: Node) -> int:
        """As ReLUs, from what the operation does far to each side."""
        parent, source = node.parents[0], self._positions[node.parents[0]]
        ones = torch.ones(parent.shape, dtype=torch.float64, device=self._device)
        low, high = (self._at(node, {parent: side * _FAR * ones})[0].flatten() for side in (-1, 1))
        if name == "leaky_relu":
            leak, rectified = -low / _FAR, self._network.add(Rectifier(source))
            return self._network.add(Affine([(source, Scale(leak)), (rectified, Scale(1 - leak))], 0 * low))
        if any(limited.any() != limited.all() for limited in (low > -_FAR, high < _FAR)):
            raise NoProof(f"the operation {name!r} limits only some of its values")
        if (low > -_FAR).all():
            rectified = self._network.add(Rectifier(self._scaled(source, 1.0, -low) if low.any() else source))
            source = self._scaled(rectified, 1.0, low) if low.any() else rectified
        if (high < _FAR).all():
            source = self._scaled(self._network.add(Rectifier(self._scaled(source, -1.0, high))), -1.0, high)
        return source

    def _max_pool(self, node: Node) -> int:
        """max(a, b) is a + relu(b - a), over the places of the window in turn."""
        parent, network = node.parents[0], self._network
        names = ("kernel_size", "stride", "padding", "dilation")
        settings = {
            key: value for key, value in (dict(zip(names, node.args[1:])) | node.kwargs).items() if key in names
        }
        settings["stride"] = settings.get("stride") or settings["kernel_size"]
        count = math.prod(parent.shape[1:])
        numbers = torch.arange(1, count + 1, dtype=torch.float64, device=self._device)
        windows = F.unfold(numbers.view(-1, 1, *parent.shape[2:]), **settings).long().transpose(0, 1).flatten(1)
        windows = torch.where(windows > 0, windows, windows.amax(0)) - 1  # padding repeats a real place
        zero, source = numbers.new_zeros(windows.shape[1]), self._positions[parent]
        places = [network.add(Affine([(source, Gather(window, count))], zero)) for window in windows]
        while len(places) > 1:
            one, other, *places = places
            excess = network.add(Affine([(other, Scale(1.0)), (one, Scale(-1.0))], zero))
            rectified = network.add(Rectifier(excess))
            places.append(network.add(Affine([(one, Scale(1.0)), (rectified, Scale(1.0))], zero)))
        return places[0]

    def _scaled(self, source: int, weight: float, bias: Tensor | float) -> int:
        zero = torch.zeros(self._network.width(source), dtype=torch.float64, device=self._device)
        return self._network.add(Affine([(source, Scale(weight))], zero + bias))

    def _require_agreement(self, name: str, node: Node, position: int) -> None:
        """On noise, which also shows an operation that mixes the rows of a batch, or is random."""
        noise = {self._positions[parent]: parent.shape for parent in node.parents}
        known = {
            at: 4 * torch.randn(shape, generator=self._random).double().to(self._device) for at, shape in noise.items()
        }
        expected = _run(node, {p: known[self._positions[p]].reshape(p.shape) for p in node.parents})
        expected = expected.reshape(self._rows, -1)
        first_new = max(self._positions.values())
        given = {first_new: expected} | {at: values.reshape(self._rows, -1) for at, values in known.items()}
        found = self._network.values(expected, given) if position > first_new else given[position]
        if (
            found.shape != expected.shape
            or not (found - expected).abs().max() / (1 + expected.abs().max()) <= _AGREEMENT
        ):
            raise NoProof(f"this use of the operation {name!r} is not covered")


def _run(node: Node, inputs: dict[Node, Tensor]) -> Tensor:
    def value(leaf: Any) -> Any:
        if isinstance(leaf, Node):
            return inputs[leaf].clone()
        return _in_float64(leaf).clone() if isinstance(leaf, Tensor) and leaf.is_floating_point() else leaf

    args, kwargs = mapped(value, (node.args, node.kwargs))
    result: Tensor = node.function(*args, **kwargs)
    return result


def _in_float64(constant: Tensor) -> Tensor:
    if type(constant) not in (Tensor, nn.Parameter):
        raise NoProof(f"its weights are of the type {type(constant).__name__}")
    return constant.detach().double()


def _varies_by_row(leaf: Any, node: Node) -> bool:
    """A constant with the batch's axis did not come from the model's weights."""
    elementwise = node.name.rstrip("_") in _ELEMENTWISE | _CLAMPING | {"cat", "concat"}
    if not (elementwise and isinstance(leaf, Tensor) and leaf.ndim == len(node.shape) and len(leaf) > 1):
        return False
    return bool((leaf != leaf[:1]).any())


def _convolution(node: Node, parent: Node) -> Convolution:
    names = ("stride", "padding", "dilation", "groups")
    given = dict(zip(names, node.args[3:])) | {key: value for key, value in node.kwargs.items() if key in names}
    weights = _in_float64(node.args[1])
    if isinstance(padding := given.get("padding"), str):
        given["padding"] = 0 if padding == "valid" else [(size - 1) // 2 for size in weights.shape[2:]]
    return Convolution(weights, given, tuple(parent.shape[1:]), tuple(node.shape[1:]))
