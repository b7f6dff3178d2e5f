"""Build small ONNX files, and compare their copies in torch with onnxruntime."""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from jostle.models.adapters.onnx.model import Onnx


def noise(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(1))


def gradient(module, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(module(x)[:, 0].sum(), x)[0]


def assert_close(given, expected, share=1e-3):
    expected = torch.as_tensor(expected).float()
    torch.testing.assert_close(given, expected, rtol=0, atol=share * float(expected.abs().max()))


def assert_agrees(path, x, share=1e-4):
    model = Onnx(path)
    assert_close(model.differentiable()(x), model(x.numpy()), share)
    return model.differentiable()


def built(path, nodes, shape, opset=13, dtype=TensorProto.FLOAT, **constants):
    inputs = [helper.make_tensor_value_info("x", dtype, shape)]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "built", inputs, outputs, stored)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path / "m.onnx")
    return path / "m.onnx"


def node(operator, inputs="x", output="y", **attributes):
    return helper.make_node(operator, inputs.split(","), output.split(","), **attributes)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x.numpy()}])

    def get_next(self):
        return next(self.feeds, None)
