"""Convert an ONNX file to a torch module."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.extras import require
from jostle.models.adapters.batching import BatchLayout
from jostle.models.adapters.onnx.in_torch import blocked, fused, integer_operators
from jostle.models.adapters.onnx.in_torch.fixed_batch import InFixedBatches, for_any_batch, for_one_row
from jostle.models.adapters.onnx.in_torch.module import GraphModule, outputs_of, refuse_unknown
from jostle.models.adapters.onnx.in_torch.program import Node, Program, needed_for, rewritten
from jostle.models.gradients.source import NoGradient

_RULES = blocked.RULES | fused.RULES | integer_operators.RULES
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_NARROW_INTEGERS = {"int4": np.int8, "uint4": np.uint8, "uint32": np.int64, "uint64": np.int64}


def as_torch(
    path: Path, input_name: str, output_name: str, layout: BatchLayout, takes_bytes: bool, extra_names: tuple[str, ...]
) -> torch.nn.Module:
    with torch.inference_mode(False):  # Autograd would refuse weights that were made in inference mode.
        program = _read(path, input_name, output_name)
        program = replace(program, nodes=tuple(step for node in program.nodes for step in rewritten(node, _RULES)))
        refuse_unknown(program)
        program = _with_constants_folded(program)
        if layout.rows is None:
            return GraphModule(program).eval()
        if not layout.has_batch_axis:
            program = for_one_row(program, extra_names)
        if extra_names:
            return InFixedBatches(GraphModule(program), layout.rows).eval()
        return for_any_batch(program, layout, highest=255 if takes_bytes else 1).eval()


def _read(path: Path, input_name: str, output_name: str) -> Program:
    """Read the nodes and constants that lead to the output."""
    onnx = require("onnx", "onnx")
    model = onnx.load(path)
    if model.functions:
        model = require("onnx.inliner", "onnx").inline_local_functions(model)
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=13)
    nodes, names = needed_for(output_name, (_node(onnx, node, opset) for node in model.graph.node))
    constants = {entry.name: _tensor(onnx, entry) for entry in model.graph.initializer if entry.name in names}
    return Program(nodes, constants, input_name, output_name)


def _node(onnx: Any, node: Any, opset: int) -> Node:
    operator = node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
    attributes = {entry.name: _attribute(onnx, entry) for entry in node.attribute}
    return Node(operator, tuple(node.input), tuple(node.output), attributes, opset)


def _attribute(onnx: Any, attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto) and value.data_type != onnx.TensorProto.STRING:
        return _tensor(onnx, value)
    return [_as_text(entry) for entry in value] if attribute.strings else _as_text(value)


def _as_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _tensor(onnx: Any, stored: Any) -> Tensor:
    values = onnx.numpy_helper.to_array(stored)
    if stored.data_type == onnx.TensorProto.STRING:
        raise NoGradient("the ONNX graph computes its output from text")
    dtype = np.float32 if "float" in values.dtype.name else _NARROW_INTEGERS.get(values.dtype.name, values.dtype)
    return torch.from_numpy(values.astype(dtype))


def _with_constants_folded(program: Program) -> Program:
    constants, nodes = dict(program.constants), []
    for node in program.nodes:
        if all(name in constants for name in node.inputs if name):
            constants.update(outputs_of(node, constants))
        else:
            nodes.append(_as_linear_layer(node, constants))
    return replace(program, nodes=tuple(nodes), constants=constants).pruned()


def _as_linear_layer(node: Node, constants: dict[str, Tensor]) -> Node:
    """Store a constant weight the way `F.linear` takes it, and return a node that uses it."""
    if node.operator not in ("Gemm", "MatMul") or node.get("transB"):
        return node
    x, weight, *bias = node.inputs
    if weight not in constants or constants[weight].ndim != 2:
        return node
    transposed = f"{weight}/transposed"
    constants[transposed] = constants[weight].T.contiguous()
    return replace(node, inputs=(x, transposed, *bias), attributes=node.attributes | {"transB": 1})
