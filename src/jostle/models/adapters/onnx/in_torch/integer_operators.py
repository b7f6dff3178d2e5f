"""Rewrite each operator on quantised values as: dequantise, the float operator, quantise."""

from jostle.models.adapters.onnx.in_torch.program import Rewrite, Rule


def _dequantised(rewrite: Rewrite, start: int, axis: int = 1) -> str:
    """The input at `start` is followed by its scale and its zero point."""
    return rewrite.add("DequantizeLinear", rewrite.inputs[start : start + 3], axis=axis)


def _dequantised_from(rewrite: Rewrite, values: int, scale: int, zero: int, axis: int = -1) -> str:
    return rewrite.add("DequantizeLinear", [rewrite.inputs[position] for position in (values, scale, zero)], axis=axis)


def _quantised(rewrite: Rewrite, name: str, start: int) -> str:
    return rewrite.add("QuantizeLinear", (name, *rewrite.inputs[start : start + 2]))


def _bias(rewrite: Rewrite, position: int) -> str:
    if not rewrite.inputs[position]:
        return ""
    scale = rewrite.add("Mul", (rewrite.inputs[1], rewrite.inputs[4]))
    return rewrite.add("DequantizeLinear", (rewrite.inputs[position], scale), axis=-1)


def _in_floats(rewrite: Rewrite, *inputs: str) -> str:
    return rewrite.add(rewrite.node.operator.removeprefix("QLinear"), inputs, **rewrite.node.attributes)


def _with_channels_first(rewrite: Rewrite, operator: str, x: str, *others: str) -> str:
    """Run a standard operator on values that have their channels last, and put them last again."""
    rank = len(rewrite.node.get("kernel_shape", (0, 0))) + 2
    first = rewrite.add("Transpose", [x], perm=[0, rank - 1, *range(1, rank - 1)])
    result = rewrite.add(operator, (first, *others), **rewrite.node.attributes)
    return rewrite.add("Transpose", [result], perm=[0, *range(2, rank), 1])


def _in_either_layout(rewrite: Rewrite, *inputs: str) -> str:
    if rewrite.node.get("channels_last"):
        return _with_channels_first(rewrite, rewrite.node.operator.removeprefix("QLinear"), *inputs)
    return _in_floats(rewrite, *inputs)


def _unary(rewrite: Rewrite) -> str:
    return _quantised(rewrite, _in_either_layout(rewrite, _dequantised(rewrite, 0)), 3)


def _binary(rewrite: Rewrite) -> str:
    inputs = _dequantised(rewrite, 0, axis=-2), _dequantised(rewrite, 3, axis=-1)
    return _quantised(rewrite, _in_floats(rewrite, *inputs), 6)


def _conv(rewrite: Rewrite) -> str:
    inputs = _dequantised(rewrite, 0), _dequantised(rewrite, 3, axis=0), _bias(rewrite, 8)
    return _quantised(rewrite, _in_either_layout(rewrite, *inputs), 6)


def _gemm(rewrite: Rewrite) -> str:
    node = rewrite.node
    weight = _dequantised(rewrite, 3, axis=0 if node.get("transB") else 1)
    attributes = node.attributes | {"beta": node.get("alpha", 1.0)}
    product = rewrite.add("Gemm", (_dequantised(rewrite, 0), weight, _bias(rewrite, 6)), **attributes)
    return _quantised(rewrite, product, 7) if rewrite.inputs[7] else product


def _concat(rewrite: Rewrite) -> str:
    parts = [_dequantised(rewrite, start) for start in range(2, len(rewrite.node.inputs), 3)]
    return _quantised(rewrite, _in_floats(rewrite, *parts), 0)


def _where(rewrite: Rewrite) -> str:
    chosen = _in_floats(rewrite, rewrite.inputs[0], _dequantised(rewrite, 1), _dequantised(rewrite, 4))
    return _quantised(rewrite, chosen, 7)


def _unscaled(rewrite: Rewrite, operator: str, channel_axis: int) -> str:
    x, weight, x_zero, weight_zero = rewrite.inputs[:4]
    x = rewrite.add("DequantizeLinear", (x, "", x_zero), axis=-2)
    weight = rewrite.add("DequantizeLinear", (weight, "", weight_zero), axis=channel_axis)
    return rewrite.add(operator, (x, weight), **rewrite.node.attributes)


def _matmul_to_float(rewrite: Rewrite) -> str:
    factors = _dequantised_from(rewrite, 0, 2, 4, axis=-2), _dequantised_from(rewrite, 1, 3, 5)
    return rewrite.plus(rewrite.add("MatMul", factors), rewrite.inputs[6])


def _dynamic_matmul(rewrite: Rewrite) -> str:
    factors = rewrite.add("DynamicRound", rewrite.inputs[:1]), _dequantised(rewrite, 1, axis=-1)
    return rewrite.plus(rewrite.add("MatMul", factors), rewrite.inputs[4])


def _packed_matmul(rewrite: Rewrite) -> str:
    weight = rewrite.add("DequantizePackedWeight", rewrite.inputs[1:5], **rewrite.node.attributes)
    return rewrite.plus(rewrite.add("MatMul", (rewrite.inputs[0], weight)), rewrite.inputs[5])


def _attention(rewrite: Rewrite) -> str:
    x, weight = _dequantised_from(rewrite, 0, 3, 6), _dequantised_from(rewrite, 1, 4, 7)
    bias, mask, past = (rewrite.inputs[position] for position in (2, 5, 8))
    return rewrite.add("Attention", (x, weight, bias, mask, past), **rewrite.node.attributes)


def _dynamic_lstm(rewrite: Rewrite) -> str:
    """The rounding of the input and of the hidden values at each step is left out."""
    weights = [
        rewrite.add("DequantizeRecurrentWeight", (rewrite.inputs[position], *rewrite.inputs[scale : scale + 2]))
        for position, scale in ((1, 8), (2, 10))
    ]
    return rewrite.add("LSTM", (rewrite.inputs[0], *weights, *rewrite.inputs[3:8]), **rewrite.node.attributes)


RULES: dict[str, Rule] = {
    "ConvInteger": lambda rewrite: _unscaled(rewrite, "Conv", channel_axis=0),
    "DynamicQuantizeLSTM": _dynamic_lstm,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulInteger": lambda rewrite: _unscaled(rewrite, "MatMul", channel_axis=-1),
    "MatMulIntegerToFloat": _matmul_to_float,
    "MatMulNBits": _packed_matmul,
    "NhwcMaxPool": lambda rewrite: _with_channels_first(rewrite, "MaxPool", rewrite.inputs[0]),
    "QAttention": _attention,
    "QGemm": _gemm,
    "QLinearAdd": _binary,
    "QLinearAveragePool": _unary,
    "QLinearConcat": _concat,
    "QLinearConv": _conv,
    "QLinearGlobalAveragePool": _unary,
    "QLinearLeakyRelu": _unary,
    "QLinearMatMul": _binary,
    "QLinearMul": _binary,
    "QLinearSigmoid": _unary,
    "QLinearSoftmax": _unary,
    "QLinearWhere": _where,
}
