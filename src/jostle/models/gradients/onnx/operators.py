"""The table of operators."""

from collections.abc import Mapping

from torch import Tensor

from jostle.models.gradients.onnx import classical, elementwise, layers, quantisers, resize, shapes, windows
from jostle.models.gradients.onnx.program import Node, Program
from jostle.models.gradients.source import NoGradient

_TABLES = (classical, elementwise, layers, quantisers, resize, shapes, windows)
OPERATORS = {name: operator for table in _TABLES for name, operator in table.OPERATORS.items()}
_WITH_SEVERAL_OUTPUTS = ("DynamicQuantizeLinear", "LinearClassifier", "Split", "TopK")
# Their inputs after the first are read as numbers, which is quickest from the CPU.
_READ_SIZES = ("Expand", "Gather", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "Unsqueeze")


def refuse_unknown(program: Program) -> None:
    read = {program.output, *(name for node in program.nodes for name in node.inputs if name)}
    unknown = {node.operator for node in program.nodes if node.operator not in OPERATORS}
    for node in program.nodes:
        if node.operator in OPERATORS and node.operator not in _WITH_SEVERAL_OUTPUTS:
            unknown.update(f"{node.operator} (its further outputs)" for name in node.outputs[1:] if name in read)
    if unknown:
        raise NoGradient(f"the ONNX graph uses {', '.join(sorted(unknown))}, which jostle cannot differentiate")


def outputs_of(node: Node, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
    inputs = [values[name] if name else None for name in node.inputs]
    device = next((value.device for value in inputs if value is not None and not value.is_cpu), None)
    if device is not None and node.operator not in _READ_SIZES:
        inputs = [None if value is None else value.to(device) for value in inputs]
    result = OPERATORS[node.operator](node, *inputs)
    return dict(zip(node.outputs, result if isinstance(result, tuple) else (result,)))
