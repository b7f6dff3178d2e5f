"""From an ONNX file to a `Program`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.extras import require
from jostle.models.gradients.onnx.program import Node, Program, needed_for
from jostle.models.gradients.source import NoGradient

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
_NARROW_INTEGERS = {"int4": np.int8, "uint4": np.uint8, "uint32": np.int64, "uint64": np.int64}


def read(path: Path, input_name: str, output_name: str) -> Program:
    """Only what leads to the output is kept."""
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
