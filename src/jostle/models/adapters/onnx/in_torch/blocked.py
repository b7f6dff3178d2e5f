"""Run the operators in the NCHWc layout, which onnxruntime's optimiser writes at its highest level on a CPU.

Such a tensor declares the shape (N, C, H, W), but its memory holds (N, C / block, H, W, block). The copy in torch keeps
that order between operators, since the optimiser also puts standard ones there that rely on it.
"""

from functools import cache

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from jostle.extras import require
from jostle.models.adapters.onnx.in_torch.fused import activated
from jostle.models.adapters.onnx.in_torch.program import Node, Operator, Rewrite, Rule

_DOMAIN = "com.microsoft.nchwc"


@cache
def _block_size() -> int:
    """Ask onnxruntime how many channels make a block. That depends on the processor, and no file states it."""
    onnx, runtime = require("onnx", "onnx"), require("onnxruntime", "onnx")
    helper = onnx.helper
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph([helper.make_node("ReorderInput", ["x"], ["y"], domain=_DOMAIN)], "block", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(_DOMAIN, 1)], ir_version=8)
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    (padded,) = session.run(None, {"x": np.zeros((1, 4, 1, 1), np.float32)})
    return int(padded.shape[1])


def _to_blocks(node: Node, x: Tensor) -> Tensor:
    if node.get("channels_last"):
        x = x.permute(0, 3, 1, 2)
    if missing := -x.shape[1] % _block_size():
        x = F.pad(x, (0, 0, 0, 0, 0, missing))
    channels, height, width = x.shape[1:]
    blocks = x.reshape(-1, channels // _block_size(), _block_size(), height, width)
    return blocks.permute(0, 1, 3, 4, 2).reshape(-1, channels, height, width)


def _from_blocks(node: Node, x: Tensor) -> Tensor:
    channels, height, width = x.shape[1:]
    blocks = x.reshape(-1, channels // _block_size(), height, width, _block_size())
    plain = blocks.permute(0, 1, 4, 2, 3).reshape(-1, channels, height, width)[:, : node.get("channels")]
    return plain.permute(0, 2, 3, 1) if node.get("channels_last") else plain


def _plain_filter(node: Node, weight: Tensor) -> Tensor:
    """A filter's outputs are always in blocks. Its inputs are too, unless there are too few to fill one."""
    outputs, inputs, height, width = weight.shape
    block = _block_size()
    input_block = block if inputs >= block else 1
    blocks = weight.reshape(outputs // block, inputs // input_block, height, width, input_block, block)
    return blocks.permute(0, 5, 1, 4, 2, 3).reshape(weight.shape)


def _conv_input(node: Node, x: Tensor, weight: Tensor) -> Tensor:
    """A convolution of fewer channels than a block, such as a picture's three, takes them as they are."""
    return x if weight.shape[1] * node.get("group", 1) < _block_size() else _from_blocks(node, x)


def _conv(rewrite: Rewrite) -> str:
    x, weight, bias, summand = rewrite.inputs[:4]
    x = rewrite.add(f"{_DOMAIN}.ConvInput", (x, weight), group=rewrite.node.get("group", 1))
    weight = rewrite.add(f"{_DOMAIN}.PlainFilter", [weight])
    convolved = rewrite.add("Conv", (x, weight, bias), **rewrite.node.attributes)
    return activated(rewrite, rewrite.plus(rewrite.add(f"{_DOMAIN}.ReorderInput", [convolved]), summand))


def _in_plain_layout(rewrite: Rewrite, operator: str, **attributes: object) -> str:
    plain = rewrite.add(f"{_DOMAIN}.ReorderOutput", rewrite.inputs[:1])
    return rewrite.add(f"{_DOMAIN}.ReorderInput", [rewrite.add(operator, [plain], **attributes)])


def _pool(rewrite: Rewrite) -> str:
    return _in_plain_layout(rewrite, rewrite.node.operator.removeprefix(f"{_DOMAIN}."), **rewrite.node.attributes)


def _upsample(rewrite: Rewrite) -> str:
    defaults = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _in_plain_layout(rewrite, "Resize", **(defaults | rewrite.node.attributes))


OPERATORS: dict[str, Operator] = {
    f"{_DOMAIN}.ReorderInput": _to_blocks,
    f"{_DOMAIN}.ReorderOutput": _from_blocks,
    # These two are not onnxruntime's. Only the rule for Conv writes them.
    f"{_DOMAIN}.ConvInput": _conv_input,
    f"{_DOMAIN}.PlainFilter": _plain_filter,
}

RULES: dict[str, Rule] = {
    **{f"{_DOMAIN}.{name}": _pool for name in ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")},
    f"{_DOMAIN}.Conv": _conv,
    f"{_DOMAIN}.Upsample": _upsample,
}
