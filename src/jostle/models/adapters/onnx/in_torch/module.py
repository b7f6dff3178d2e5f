"""Run a `Program` as a torch module."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from jostle.models.adapters.onnx.in_torch import (
    attention,
    blocked,
    classical,
    elementwise,
    indexing,
    layers,
    quantisers,
    recurrent,
    resize,
    shapes,
    windows,
)
from jostle.models.adapters.onnx.in_torch.program import Node, Program
from jostle.models.gradients.source import NoGradient

_TABLES = (attention, blocked, classical, elementwise, indexing, layers, quantisers, recurrent, resize, shapes, windows)
OPERATORS = {name: operator for table in _TABLES for name, operator in table.OPERATORS.items()}
_WITH_SEVERAL_OUTPUTS = ("DynamicQuantizeLinear", "GRU", "LSTM", "LinearClassifier", "RNN", "Split", "TopK")
_WITH_A_SUM_AS_FOURTH_OUTPUT = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
# Their inputs after the first are read as numbers, which is quickest from the CPU.
_READ_SIZES = ("Expand", "Gather", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze")
NodeHook = Callable[[Node, dict[str, Tensor]], None]


def refuse_unknown(program: Program) -> None:
    read = {program.output, *(name for node in program.nodes for name in node.inputs if name)}
    unknown = {node.operator for node in program.nodes if node.operator not in OPERATORS}
    for node in program.nodes:
        if node.operator in OPERATORS and node.operator not in _WITH_SEVERAL_OUTPUTS:
            lacking = node.outputs[1:3] if node.operator in _WITH_A_SUM_AS_FOURTH_OUTPUT else node.outputs[1:]
            unknown.update(f"{node.operator} (its further outputs)" for name in lacking if name in read)
    if unknown:
        raise NoGradient(f"the ONNX graph uses {', '.join(sorted(unknown))}, which jostle cannot differentiate")


def outputs_of(node: Node, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
    inputs = [values[name] if name else None for name in node.inputs]
    device = next((value.device for value in inputs if value is not None and not value.is_cpu), None)
    if device is not None and node.operator not in _READ_SIZES:
        inputs = [None if value is None else value.to(device) for value in inputs]
    result = OPERATORS[node.operator](node, *inputs)
    results = result if isinstance(result, tuple) else (result,)
    return {name: value for name, value in zip(node.outputs, results) if name and value is not None}


class GraphModule(torch.nn.Module):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._nodes, self._input, self._output = program.nodes, program.input, program.output
        # Integers are mostly sizes, and stay on the CPU when the module moves.
        self._integers = {name: value for name, value in program.constants.items() if not value.is_floating_point()}
        self._weight_names = [name for name in program.constants if name not in self._integers]
        for position, name in enumerate(self._weight_names):
            self.register_buffer(f"weight_{position}", program.constants[name])
        last_reader = {name: position for position, node in enumerate(self._nodes) for name in node.inputs if name}
        self._spent_after: list[list[str]] = [[] for _ in self._nodes]
        for name, position in last_reader.items():
            self._spent_after[position].append(name)

    def forward(self, x: Tensor, hook: NodeHook | None = None, /, **extra: Tensor) -> Tensor:
        """`hook` is shown each node with the values that are held just after it."""
        weights = {name: getattr(self, f"weight_{position}") for position, name in enumerate(self._weight_names)}
        values: dict[str, Tensor] = {**self._integers, **weights, **extra, self._input: x}
        for node, spent in zip(self._nodes, self._spent_after):
            values.update(outputs_of(node, values))
            if hook is not None:
                hook(node, values)
            for name in spent:
                del values[name]
        return values[self._output]
