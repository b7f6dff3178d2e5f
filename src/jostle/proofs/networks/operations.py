"""Turn one of torch's basic operations into layers, and return the marks of its result.

Each translation builds layers only for the values that belong to the row in hand. What mixes them with values that are
not understood, such as those of other rows, is itself not understood.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from jostle.proofs.claims import NoProof
from jostle.proofs.networks.builder import Builder
from jostle.proofs.networks.layers import AveragePool, Convolution, Dense, Gather
from jostle.proofs.networks.marks import CONSTANT, MARK_DTYPE, Marked

_AGREEMENT = 1e-9  # New layers may differ from their operation by this share of its largest result.


@dataclass(frozen=True)
class Call:
    """A call names an operation's form that returns a new tensor, and has a `Marked` for each tensor argument."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def operands(self) -> list[Marked]:
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, Marked)]

    def run(self, value_of: Callable[[Marked], Tensor]) -> Tensor:
        args, kwargs = tree_map_only(Marked, value_of, (self.args, self.kwargs))
        result: Tensor = tree_leaves(getattr(torch.ops.aten, self.name)(*args, **kwargs))[0]
        return result

    def as_function_of(self, variables: list[Marked]) -> Callable[..., Tensor]:
        """Return the operation in float64, as a function of new values for some of its operands."""

        def function(*values: Tensor) -> Tensor:
            given = dict(zip(map(id, variables), values))
            return self.run(lambda operand: given[id(operand)] if id(operand) in given else _in_float64(operand))

        return function

    def require(self, condition: bool) -> None:
        if not condition:
            raise NoProof(f"this use of the operation {self.name!r} is not covered")

    def require_only_the_first_varies(self) -> None:
        self.require(all(operand.is_constant for operand in self.operands[1:]))


def translate(call: Call, builder: Builder) -> Tensor:
    """Return the marks of the call's first result, in the order of its values, or raise NoProof."""
    if call.name not in _TRANSLATIONS:
        raise NoProof(f"the operation {call.name!r} is not covered")
    try:
        return _TRANSLATIONS[call.name](call, builder)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise NoProof(f"this use of the operation {call.name!r} is not covered") from error


def _copy(call: Call, builder: Builder) -> Tensor:
    source: Marked = call.args[1 if call.name in ("copy", "fill") else 0]
    return source.marks.expand(call.args[0].marks.shape)


def _rearrange(call: Call, builder: Builder) -> Tensor:
    """The operation moves the marks just as it moves the values. Its whole-number arguments say where to."""
    if call.name == "constant_pad_nd":
        call = replace(call, args=(*call.args[:2], CONSTANT), kwargs={})
    return call.run(lambda operand: operand.marks if operand.values.is_floating_point() else _indices(call, operand))


def _indices(call: Call, operand: Marked) -> Tensor:
    call.require(operand.is_constant and call.name not in ("cat", "stack"))
    return operand.values


def _elementwise(build: Callable[[Call, Builder], int]) -> Callable[[Call, Builder], Tensor]:
    """`build` gets the call on the row's own values alone, and returns the position of its result."""

    def translation(call: Call, builder: Builder) -> Tensor:
        stacked = torch.broadcast_tensors(*(operand.marks for operand in call.operands))
        marks = _merged(reduce(torch.minimum, stacked), reduce(torch.maximum, stacked))
        if (own := marks > 0).any():
            args, kwargs = tree_map_only(Marked, lambda one: one.expand(own.shape)[own], (call.args, call.kwargs))
            marks[own] = builder.marks_at(build(Call(call.name, args, kwargs), builder))
        return marks

    return translation


def _arithmetic(call: Call, builder: Builder) -> int:
    variables = [operand for operand in call.operands if not operand.is_constant]
    if call.name == "mul":
        call.require(len(variables) == 1)
    if call.name == "div":
        call.require_only_the_first_varies()
        call.require(call.kwargs.get("rounding_mode") is None)
    return _scaled_and_shifted(call, variables, builder)


def _scaled_and_shifted(call: Call, variables: list[Marked], builder: Builder) -> int:
    """Read each variable's weights off the operation, by raising it from zero to one."""
    function, zeros = call.as_function_of(variables), torch.zeros_like(variables[0].values, dtype=torch.float64)
    bias, terms = function(*[zeros] * len(variables)), list[tuple[int, Tensor | float]]()
    for variable in variables:
        raised = function(*(zeros + (other is variable) for other in variables))
        terms.append((builder.position_of(variable), (raised - bias).flatten()))
    builder.weighted_sum(terms, bias.flatten())
    return _checked(call, variables, [source for source, _ in terms], builder)


def _clamp(call: Call, builder: Builder) -> int:
    """Read the limits off what the operation makes of infinity, and apply each with a ReLU."""
    call.require_only_the_first_varies()
    function, source = call.as_function_of([call.args[0]]), builder.position_of(call.args[0])
    endless = torch.full_like(call.args[0].values, math.inf, dtype=torch.float64)
    low, high, position = function(-endless), function(endless), source
    if any(limit.isfinite().any() != limit.isfinite().all() for limit in (low, high)):
        raise NoProof(f"the operation {call.name!r} limits only some of its values")
    for limit, side in ((low, 1.0), (high, -1.0)):
        if side > 0 and not limit.any():
            position = builder.rectifier(position)
        elif limit.isfinite().all():
            inside = builder.rectifier(builder.weighted_sum([(position, side)], -side * limit))
            position = builder.weighted_sum([(inside, side)], limit)
    if position == source:
        builder.weighted_sum([(source, 1.0)])
    return _checked(call, [call.args[0]], [source], builder)


def _leaky_relu(call: Call, builder: Builder) -> int:
    source = builder.position_of(call.args[0])
    leak = -call.as_function_of([call.args[0]])(torch.full_like(call.args[0].values, -1, dtype=torch.float64))
    builder.weighted_sum([(source, leak), (builder.rectifier(source), 1 - leak)])
    return _checked(call, [call.args[0]], [source], builder)


def _sigmoid(call: Call, builder: Builder) -> int:
    return builder.normaliser(call.name, builder.position_of(call.args[0]))


def _by_item(items: Marked, build: Callable[[Marked, Tensor], int], builder: Builder, width: int) -> Tensor:
    """Translate an operation that works on each item of the first axis apart, and gives `width` values for each.

    `build` gets the row's own items and a mask that picks them, and returns the position of their results.
    """
    merged = _merged(*items.marks.reshape(len(items.marks), -1).aminmax(dim=1))
    marks = merged[:, None].repeat(1, width)
    if (own := merged > 0).any():
        marks[own] = builder.marks_at(build(items[own], own)).view(-1, width)
    return marks


def _on_each_picture(build: Callable[[Call, Builder], int]) -> Callable[[Call, Builder], Tensor]:
    """`build` gets the call on the row's own part of the first axis, and returns the position of its result."""

    def translation(call: Call, builder: Builder) -> Tensor:
        call.require_only_the_first_varies()
        pictures: Marked = call.args[0]
        width = call.as_function_of([pictures])(pictures.values[:1].double()).numel()

        def build_own(own: Marked, _: Tensor) -> int:
            return build(replace(call, args=(own, *call.args[1:])), builder)

        return _by_item(pictures, build_own, builder, width)

    return translation


def _batch_norm(call: Call, builder: Builder) -> int:
    is_training = "no_training" not in call.name and call.args[5]
    call.require(not is_training)
    return _scaled_and_shifted(call, [call.args[0]], builder)


def _convolution(call: Call, builder: Builder) -> int:
    pictures, weights, _, stride, padding, dilation, transposed, _, groups = call.args[:9]
    call.require(not transposed)
    bias = call.as_function_of([pictures])(torch.zeros_like(pictures.values, dtype=torch.float64))
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    convolution = Convolution(_in_float64(weights), settings, tuple(pictures.values.shape[1:]), tuple(bias.shape[1:]))
    source = builder.position_of(pictures)
    builder.affine([(source, convolution)], bias)
    return _checked(call, [pictures], [source], builder)


def _average_pool(call: Call, builder: Builder) -> int:
    pictures, source = call.args[0], builder.position_of(call.args[0])
    function = call.as_function_of([pictures])
    bias = function(torch.zeros_like(pictures.values, dtype=torch.float64))
    builder.affine([(source, AveragePool(function, tuple(pictures.values.shape[1:]), pictures.values.numel()))], bias)
    return _checked(call, [pictures], [source], builder)


def _max_pool(call: Call, builder: Builder) -> int:
    """Apply max(a, b) = a + relu(b - a) to the places of the window in turn."""
    pictures, source = call.args[0], builder.position_of(call.args[0])
    settings = dict(zip(("kernel_size", "stride", "padding", "dilation"), call.args[1:]))
    settings["stride"] = settings.get("stride") or settings["kernel_size"]
    settings = {name: sizes * 2 if len(sizes) == 1 else sizes for name, sizes in settings.items()}
    count = pictures.values.numel()
    numbers = torch.arange(1, count + 1, dtype=torch.float64, device=pictures.values.device)
    windows = F.unfold(numbers.view(-1, 1, *pictures.values.shape[-2:]), **settings).long().transpose(0, 1).flatten(1)
    windows = torch.where(windows > 0, windows, windows.amax(0)) - 1  # Padding repeats a real place.
    zeros = numbers.new_zeros(windows.shape[1])
    places = [builder.affine([(source, Gather(window, count))], zeros) for window in windows]
    while len(places) > 1:
        one, other, *places = places
        excess = builder.rectifier(builder.weighted_sum([(other, 1.0), (one, -1.0)]))
        places.append(builder.weighted_sum([(one, 1.0), (excess, 1.0)]))
    return _checked(call, [pictures], [source], builder)


def _product(call: Call, builder: Builder) -> Tensor:
    """Translate a product with constant weights on their right, to which `addmm` and `addmv` add a constant."""
    *added, values, weights = call.args
    call.require(weights.is_constant and all(one.is_constant for one in added))
    matrix = weights.values.detach()
    if call.name == "bmm":  # This is how `matmul` applies one matrix to values that are not contiguous.
        call.require(len(matrix) == 1 or matrix.stride(0) == 0)
        matrix = matrix[0]
    matrix = matrix.reshape(len(matrix), -1)
    rows, width = values.reshape(-1, len(matrix)), matrix.shape[1]

    def build(own: Marked, chosen: Tensor) -> int:
        bias = matrix.new_zeros((), dtype=torch.float64)
        if added:
            bias = _in_float64(added[0]) * call.kwargs.get("beta", 1)
        bias = (bias.reshape(-1, 1) if call.name == "addmv" else bias).expand(len(chosen), width)[chosen]
        dense = Dense(matrix.T.double() * call.kwargs.get("alpha", 1))
        return builder.affine([(builder.position_of(own), dense)], bias)

    return _by_item(rows, build, builder, width)


def _reduce(call: Call, builder: Builder) -> Tensor:
    rank = call.args[0].values.ndim
    axes = call.args[1] if len(call.args) > 1 and call.args[1] else range(rank)
    groups, _ = _grouped_along(call.args[0], [axis % rank for axis in axes])
    size = groups.values.shape[1]
    weights = groups.values.new_full((1, size), 1 / size if call.name == "mean" else 1, dtype=torch.float64)

    def build(own: Marked, _: Tensor) -> int:
        return builder.affine([(builder.position_of(own), Dense(weights))], weights.new_zeros(len(own.values)))

    return _by_item(groups, build, builder, 1)


def _softmax(call: Call, builder: Builder) -> Tensor:
    scores: Marked = call.args[0]
    groups, order = _grouped_along(scores, [call.args[1] % scores.values.ndim])

    def build(own: Marked, _: Tensor) -> int:
        call.require(len(own.values) == 1 and own.values.numel() > 1)
        return builder.normaliser(call.name.lstrip("_"), builder.position_of(own))

    marks = _by_item(groups, build, builder, groups.values.shape[1])
    return marks.view(scores.permute(order).marks.shape).movedim(list(range(len(order))), order)


def _grouped_along(marked: Marked, axes: list[int]) -> tuple[Marked, list[int]]:
    """Return a matrix whose rows run along these axes, and the order of axes that gave it."""
    order = [*(axis for axis in range(marked.values.ndim) if axis not in axes), *axes]
    return marked.permute(order).reshape(-1, math.prod(marked.values.shape[axis] for axis in axes)), order


def _merged(least: Tensor, most: Tensor) -> Tensor:
    """A result is not understood if any of its sources is not. Otherwise it is positive if any of them is a neuron."""
    return torch.where(least < 0, least, most).to(MARK_DTYPE).contiguous()


def _in_float64(constant: Marked) -> Tensor:
    """Return a copy, since the model may write to the tensor later."""
    values = constant.values.detach()
    return values.to(torch.float64, copy=True) if values.is_floating_point() else values


def _checked(call: Call, variables: list[Marked], sources: list[int], builder: Builder) -> int:
    """Compare the newest layers with the operation on noise, and return the position of the last."""
    network, random = builder.network, torch.Generator().manual_seed(0)
    noise = {source: 4 * torch.randn(1, network.width(source), generator=random, device="cpu") for source in sources}
    noise = {source: values.to(variables[0].values.device, torch.float64) for source, values in noise.items()}
    given = [noise[source].view(variable.values.shape) for variable, source in zip(variables, sources)]
    expected, found = call.as_function_of(variables)(*given).reshape(1, -1), network.values_from(noise)
    call.require(found.shape == expected.shape)
    call.require(bool((found - expected).abs().max() / (1 + expected.abs().max()) <= _AGREEMENT))
    return len(network.layers)


_PADDING = (f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3))
_REARRANGING = ("cat", "stack", "flip", "roll", "repeat", "index", "index_select", "gather", "constant_pad_nd")
_BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "_native_batch_norm_legit_no_training")
_AVERAGE_POOLS = ("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")

_TRANSLATIONS: dict[str, Callable[[Call, Builder], Tensor]] = {
    **dict.fromkeys(("clone", "_to_copy", "copy", "fill"), _copy),
    **dict.fromkeys((*_REARRANGING, *_PADDING), _rearrange),
    **dict.fromkeys(("add", "sub", "rsub", "neg", "mul", "div"), _elementwise(_arithmetic)),
    **dict.fromkeys(("relu", "hardtanh", "clamp", "clamp_min", "clamp_max"), _elementwise(_clamp)),
    "leaky_relu": _elementwise(_leaky_relu),
    "sigmoid": _elementwise(_sigmoid),
    **dict.fromkeys(_BATCH_NORMS, _on_each_picture(_batch_norm)),
    **dict.fromkeys(("convolution", "_convolution"), _on_each_picture(_convolution)),
    **dict.fromkeys(_AVERAGE_POOLS, _on_each_picture(_average_pool)),
    "max_pool2d_with_indices": _on_each_picture(_max_pool),
    **dict.fromkeys(("mm", "addmm", "mv", "addmv", "bmm"), _product),
    **dict.fromkeys(("sum", "mean"), _reduce),
    **dict.fromkeys(("_softmax", "_log_softmax"), _softmax),
}
