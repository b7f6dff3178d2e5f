"""Give any number of rows to a graph that was saved for one batch size, or with no batch axis."""

from dataclasses import replace

import torch
from torch import Tensor

from jostle.models.adapters.fixed_batch import in_fixed_batches
from jostle.models.adapters.onnx_layout import Layout
from jostle.models.gradients.onnx.module import GraphModule
from jostle.models.gradients.onnx.program import Node, Program
from jostle.models.gradients.source import NoGradient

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


def for_any_batch(program: Program, layout: Layout, highest: float) -> torch.nn.Module:
    """The graph with its batch size written out, if that gives the same scores on noise from 0 to `highest`."""
    size, shape = layout.rows or 1, layout.row_shape
    exact = InFixedBatches(GraphModule(program), size)
    if not shape or not all(shape):
        return exact
    noise = torch.rand(size + 2, *filter(None, shape), generator=torch.Generator().manual_seed(0))
    noise *= torch.linspace(highest / 4, highest, len(noise)).reshape(-1, *[1] * len(shape))  # so that rows differ
    try:
        guess = _with_free_batch if layout.has_batch_axis else _with_added_batch
        freed = GraphModule(guess(program, noise[:size]))
        expected = exact(noise)
        tolerance = 1e-3 * float((expected - expected[0]).abs().max())
        agrees = _close(freed(noise), expected, tolerance) and _close(freed(noise[:1]), expected[:1], tolerance)
    except (RuntimeError, IndexError, ValueError, NoGradient):  # the batch size is baked in somewhere else
        return exact
    return freed if agrees else exact


def _close(scores: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Strictly, so that scores which are the same for all rows confirm nothing."""
    return scores.shape == expected.shape and float((scores - expected).abs().max()) < tolerance


def _with_free_batch(program: Program, batch: Tensor) -> Program:
    """A guess: that the batch is on the first axis of every float tensor."""
    nodes, constants = [], dict(program.constants)

    def rewrite(node: Node, values: dict[str, Tensor]) -> None:
        result = values[next(filter(None, node.outputs))]
        if _only_reshapes(node, values) and result.is_floating_point() and result.ndim:
            node = _reshape_rows(node, result.shape[1:], constants)
        elif node.operator == "Concat" and result.is_floating_point() and node.get("axis") % result.ndim:
            saved = [n for n, name in enumerate(node.inputs) if name in constants]
            node = replace(node, attributes=node.attributes | {"for_each_row": saved})
        nodes.append(node)

    GraphModule(program)(batch, rewrite)
    return replace(program, nodes=tuple(nodes), constants=constants).pruned()


def _with_added_batch(program: Program, batch: Tensor) -> Program:
    """Guess that a batch axis can go in front of every float tensor, or take the place of a first axis of one."""
    nodes, constants = [], dict(program.constants)

    def rewrite(node: Node, values: dict[str, Tensor]) -> None:
        result = values[next(filter(None, node.outputs))]
        if node.operator in _RESHAPING and result.is_floating_point():
            leads_with_one = result.ndim > 1 and len(result) == 1
            node = _reshape_rows(node, result.shape[1:] if leads_with_one else result.shape, constants)
        elif node.operator == "MatMul" and node.inputs[0] in constants and result.ndim == 1:
            node = replace(node, inputs=node.inputs[::-1], attributes={"transB": 1})  # a matrix times a vector
        elif "axis" in node.attributes and result.ndim == 1 and result.is_floating_point():
            node = replace(node, attributes=node.attributes | {"axis": -1})
        nodes.append(node)

    GraphModule(program)(batch, rewrite)
    return replace(program, nodes=tuple(nodes), constants=constants).pruned()


def _reshape_rows(node: Node, row_shape: torch.Size, constants: dict[str, Tensor]) -> Node:
    """Return a Reshape for any number of rows to take the node's place, and add its shape to `constants`."""
    shape = f"{node.outputs[0]}/free shape"
    constants[shape] = torch.tensor([-1, *row_shape])
    return Node("Reshape", (node.inputs[0], shape), node.outputs)


def _only_reshapes(node: Node, values: dict[str, Tensor]) -> bool:
    if node.operator == "Reshape" and values[node.inputs[1]].tolist()[:2] == [0, 0]:
        return False  # it copies both sizes, so it is free already, also where time comes before the batch
    if node.operator != "Gather":
        return node.operator == "Reshape"
    # torch writes as_strided, which ends a pool over channels-last features, as a Gather of every value in order.
    source, indices = (values[name] for name in node.inputs)
    return source.ndim == 1 and indices.flatten().tolist() == list(range(len(source)))
