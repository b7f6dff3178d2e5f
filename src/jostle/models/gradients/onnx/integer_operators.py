"""Rewrite each operator on quantised values as: dequantise, the float operator, quantise."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from jostle.models.gradients.onnx.program import Node


class _Rewrite:
    """Collects the nodes that stand for one. Each method adds some, and returns the name of their result."""

    def __init__(self, node: Node) -> None:
        self.node, self.nodes = node, list[Node]()
        self.inputs = node.inputs + ("",) * 9  # optional ones at the end may be left off

    def add(self, operator: str, inputs: Sequence[str], **attributes: object) -> str:
        output = f"{self.node.outputs[0]}/rewritten:{len(self.nodes)}"
        self.nodes.append(Node(operator, tuple(inputs), (output,), attributes, self.node.get("opset", 13)))
        return output

    def dequantised(self, start: int, axis: int = 1) -> str:
        return self.add("DequantizeLinear", self.inputs[start : start + 3], axis=axis)

    def quantised(self, name: str, start: int) -> str:
        return self.add("QuantizeLinear", (name, *self.inputs[start : start + 2]))

    def bias(self, position: int) -> str:
        if not self.inputs[position]:
            return ""
        scale = self.add("Mul", (self.inputs[1], self.inputs[4]))
        return self.add("DequantizeLinear", (self.inputs[position], scale), axis=-1)

    def in_floats(self, *inputs: str) -> str:
        return self.add(self.node.operator.removeprefix("QLinear"), inputs, **self.node.attributes)


def _unary(rewrite: _Rewrite) -> str:
    return rewrite.quantised(rewrite.in_floats(rewrite.dequantised(0)), 3)


def _pool(rewrite: _Rewrite) -> str:
    if not rewrite.node.get("channels_last"):
        return _unary(rewrite)
    pooled = rewrite.in_floats(rewrite.add("Transpose", [rewrite.dequantised(0)], perm=[0, 3, 1, 2]))
    return rewrite.quantised(rewrite.add("Transpose", [pooled], perm=[0, 2, 3, 1]), 3)


def _binary(rewrite: _Rewrite) -> str:
    return rewrite.quantised(rewrite.in_floats(rewrite.dequantised(0, axis=-2), rewrite.dequantised(3, axis=-1)), 6)


def _conv(rewrite: _Rewrite) -> str:
    convolved = rewrite.in_floats(rewrite.dequantised(0), rewrite.dequantised(3, axis=0), rewrite.bias(8))
    return rewrite.quantised(convolved, 6)


def _gemm(rewrite: _Rewrite) -> str:
    node = rewrite.node
    weight = rewrite.dequantised(3, axis=0 if node.get("transB") else 1)
    attributes = node.attributes | {"beta": node.get("alpha", 1.0)}
    product = rewrite.add("Gemm", (rewrite.dequantised(0), weight, rewrite.bias(6)), **attributes)
    return rewrite.quantised(product, 7) if rewrite.inputs[7] else product


def _concat(rewrite: _Rewrite) -> str:
    parts = [rewrite.dequantised(start) for start in range(2, len(rewrite.node.inputs), 3)]
    return rewrite.quantised(rewrite.in_floats(*parts), 0)


def _where(rewrite: _Rewrite) -> str:
    return rewrite.quantised(rewrite.in_floats(rewrite.inputs[0], rewrite.dequantised(1), rewrite.dequantised(4)), 7)


def _unscaled(rewrite: _Rewrite, operator: str, channel_axis: int) -> str:
    x, weight, x_zero, weight_zero = rewrite.inputs[:4]
    x = rewrite.add("DequantizeLinear", (x, "", x_zero), axis=-2)
    weight = rewrite.add("DequantizeLinear", (weight, "", weight_zero), axis=channel_axis)
    return rewrite.add(operator, (x, weight), **rewrite.node.attributes)


_REWRITES: dict[str, Callable[[_Rewrite], str]] = {
    "ConvInteger": lambda rewrite: _unscaled(rewrite, "Conv", channel_axis=0),
    "MatMulInteger": lambda rewrite: _unscaled(rewrite, "MatMul", channel_axis=-1),
    "QGemm": _gemm,
    "QLinearAdd": _binary,
    "QLinearAveragePool": _pool,
    "QLinearConcat": _concat,
    "QLinearConv": _conv,
    "QLinearGlobalAveragePool": _pool,
    "QLinearLeakyRelu": _unary,
    "QLinearMatMul": _binary,
    "QLinearMul": _binary,
    "QLinearSigmoid": _unary,
    "QLinearSoftmax": _unary,
    "QLinearWhere": _where,
}


def in_floats(node: Node) -> list[Node]:
    if node.operator not in _REWRITES:
        return [node]
    rewrite = _Rewrite(node)
    _REWRITES[node.operator](rewrite)
    *steps, last = rewrite.nodes
    return [*steps, replace(last, outputs=node.outputs)]
