"""Give any number of rows to a graph that was saved for one batch size, or with no batch axis."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from jostle.models.adapters.batching import BatchLayout, in_fixed_batches
from jostle.models.adapters.onnx.in_torch.module import GraphModule
from jostle.models.adapters.onnx.in_torch.program import Node, Program
from jostle.models.gradients.source import NoGradient

_Guess = Callable[[Node, dict[str, Tensor], dict[str, Tensor]], Node]
_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


class InFixedBatches(torch.nn.Module):
    def __init__(self, graph: GraphModule, size: int) -> None:
        super().__init__()
        self.graph, self._size = graph, size

    def forward(self, x: Tensor, /, **extra: Tensor) -> Tensor:
        scores: Tensor = in_fixed_batches(self.graph, x, self._size, self._size, extra)
        return scores


def for_one_row(program: Program, extra_names: tuple[str, ...]) -> Program:
    """Turn a graph with no batch axis into one that takes and gives a batch of one row."""
    inner = {name: f"{name}/one row" for name in (program.input, *extra_names)}
    unwrap = [Node("Squeeze", (name,), (row,), {"axes": [0]}) for name, row in inner.items()]
    body = [replace(node, inputs=tuple(inner.get(name, name) for name in node.inputs)) for node in program.nodes]
    output = f"{program.output}/as a batch"
    wrap = Node("Flatten", (program.output,), (output,), {"axis": 0})
    return replace(program, nodes=(*unwrap, *body, wrap), output=output)


def for_any_batch(program: Program, layout: BatchLayout, highest: float) -> torch.nn.Module:
    """Free the graph of its batch size, if it then gives the same scores on noise from 0 to `highest`."""
    size, shape = layout.rows or 1, layout.row_shape
    exact = InFixedBatches(GraphModule(program), size)
    if not shape or not all(shape):
        return exact
    noise = torch.rand(size + 2, *filter(None, shape), generator=torch.Generator().manual_seed(0))
    noise *= torch.linspace(highest / 4, highest, len(noise)).reshape(-1, *[1] * len(shape))  # The rows must differ.
    try:
        guess = _batch_is_first if layout.has_batch_axis else _batch_goes_in_front
        freed = GraphModule(_with_guess(program, noise[:size], guess))
        expected = exact(noise)
        tolerance = 1e-3 * float((expected - expected[0]).abs().max())
        agrees = _close(freed(noise), expected, tolerance) and _close(freed(noise[:1]), expected[:1], tolerance)
    except (RuntimeError, IndexError, ValueError, NoGradient):  # The batch size is baked in somewhere else.
        return exact
    return freed if agrees else exact


def _close(scores: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Compare strictly, so that scores which are the same for all rows confirm nothing."""
    return scores.shape == expected.shape and float((scores - expected).abs().max()) < tolerance


def _with_guess(program: Program, batch: Tensor, guess: _Guess) -> Program:
    """Run the graph on one batch, and replace each node by what `guess` makes of it."""
    nodes, constants = [], dict(program.constants)
    GraphModule(program)(batch, lambda node, values: nodes.append(guess(node, values, constants)))
    return replace(program, nodes=tuple(nodes), constants=constants).pruned()


def _batch_is_first(node: Node, values: dict[str, Tensor], constants: dict[str, Tensor]) -> Node:
    """Guess that the batch is on the first axis of every float tensor."""
    result = values[next(filter(None, node.outputs))]
    if _only_reshapes(node, values) and result.is_floating_point() and result.ndim:
        return _reshape_rows(node, result.shape[1:], constants)
    if node.operator == "Concat" and result.is_floating_point() and node.get("axis") % result.ndim:
        saved = [position for position, name in enumerate(node.inputs) if name in constants]
        return replace(node, attributes=node.attributes | {"for_each_row": saved})
    return node


def _batch_goes_in_front(node: Node, values: dict[str, Tensor], constants: dict[str, Tensor]) -> Node:
    """Guess that a batch axis can go in front of every float tensor, or take the place of a first axis of one."""
    result = values[next(filter(None, node.outputs))]
    if node.operator in _RESHAPING and result.is_floating_point():
        leads_with_one = result.ndim > 1 and len(result) == 1
        return _reshape_rows(node, result.shape[1:] if leads_with_one else result.shape, constants)
    if node.operator == "MatMul" and node.inputs[0] in constants and result.ndim == 1:  # It multiplies a vector.
        return replace(node, inputs=node.inputs[::-1], attributes={"transB": 1})
    if "axis" in node.attributes and result.ndim == 1 and result.is_floating_point():
        return replace(node, attributes=node.attributes | {"axis": -1})
    return node


def _reshape_rows(node: Node, row_shape: torch.Size, constants: dict[str, Tensor]) -> Node:
    """Return a Reshape for any number of rows to take the node's place, and add its shape to `constants`."""
    shape = f"{node.outputs[0]}/free shape"
    constants[shape] = torch.tensor([-1, *row_shape])
    return Node("Reshape", (node.inputs[0], shape), node.outputs)


def _only_reshapes(node: Node, values: dict[str, Tensor]) -> bool:
    if node.operator == "Reshape" and values[node.inputs[1]].tolist()[:2] == [0, 0]:
        return False  # It copies both sizes, so it is free already, also where time comes before the batch.
    if node.operator != "Gather":
        return node.operator == "Reshape"
    # A pool over channels-last features ends in as_strided, which torch exports as a Gather of every value in order.
    source, indices = (values[name] for name in node.inputs)
    return source.ndim == 1 and indices.flatten().tolist() == list(range(len(source)))
