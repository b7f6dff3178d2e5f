"""ONNX files whose first axis is no batch axis, and files that only look like them."""

import numpy as np
import onnx
import pytest
import torch
from helpers import Around
from onnx_helpers import assert_close, built, gradient, node, noise
from torch import nn

import jostle
from jostle.models.adapters.onnx.model import Onnx
from jostle.models.input_adapter import adapted

pytestmark = pytest.mark.filterwarnings("ignore")


def seeded(*layers):
    net = nn.Sequential(*layers).eval().requires_grad_(False)
    for parameter in net.parameters():
        parameter.copy_(torch.randn(parameter.shape, generator=torch.Generator().manual_seed(parameter.numel())))
    return net


def convolutional(classes):
    return seeded(nn.Conv2d(3, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(8, classes))


def for_one(net, x):
    return net(x[None])[0]


OVER_TIME = Around(seeded(nn.Linear(4, 2)), lambda net, x: net(x).tanh().mean(1))
FILES = {
    "a vector": (seeded(nn.Linear(5, 3), nn.Softmax(1)), (5,), (5,), for_one, None),
    "as many classes as values": (seeded(nn.Linear(5, 5)), (5,), (5,), for_one, None),
    "a column": (seeded(nn.Linear(5, 5)), (5,), (5, 1), lambda net, x: net(x.T).T, None),
    "a picture": (convolutional(4), (3, 4, 4), (3, 4, 4), for_one, None),
    "as many classes as channels": (convolutional(3), (3, 4, 4), (3, 4, 4), for_one, None),
    "an axis only in the output": (convolutional(4), (3, 4, 4), (3, 4, 4), lambda net, x: net(x[None]), None),
    "an axis only in the input": (convolutional(4), (3, 4, 4), (1, 3, 4, 4), lambda net, x: net(x)[0], None),
    "any length": (OVER_TIME, (7, 4), (7, 4), for_one, {"x": {0: "time"}}),
    "time first": (
        OVER_TIME,
        (7, 4),
        (7, 2, 4),
        lambda net, x: net(x.transpose(0, 1)),
        {"x": {1: "rows"}, "y": {0: "rows"}},
    ),
    "a batch with one score each": (seeded(nn.Linear(5, 1)), (5,), (5, 5), lambda net, x: net(x), None),
}


@pytest.mark.parametrize("name", FILES)
def test_scores_and_gradients_are_those_of_the_network(tmp_path, name):
    net, row, declared, call, axes = FILES[name]
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(Around(net, call).eval(), (noise(*declared),), tmp_path / "m.onnx", dynamo=False, **names)
    model, x = adapted(Onnx(tmp_path / "m.onnx"), row, torch.float32, byte_scale=False), noise(6, *row)
    assert_close(net(x), model(x.numpy()))
    assert_close(model.differentiable()(x), net(x))
    assert_close(gradient(model.differentiable(), x), gradient(net, x))


def test_an_output_that_is_declared_with_one_row_by_mistake(tmp_path):
    path = built(tmp_path, [node("Relu", "x", "a"), node("Compress", "a,keep", axis=1)], ["rows", 3], keep=[True] * 3)
    model = onnx.load(path)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 3]))
    onnx.save(model, path)
    assert Onnx(path).card.shape == (3,)


def test_a_matrix_times_a_vector_is_searched_and_proved_like_a_module(tmp_path):
    net, x = seeded(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 4, bias=False)), noise(10, 4) * 8 - 4
    nodes = [node("MatMul", "w,x", "a"), node("Add", "a,b", "c"), node("Relu", "c", "d"), node("MatMul", "v,d")]
    path = built(tmp_path, nodes, [4], w=net[0].weight, b=net[0].bias, v=net[2].weight)
    settings = {"eps": 1, "bounds": (-4, 4), "budget": 150, "effort": "quick", "prove": True}
    report, source = (jostle.evaluate(model, x, **settings) for model in (path, net))
    assert torch.equal(report.robust, source.robust)
    assert 0 < report.proved_accuracy == source.proved_accuracy < 1


def test_extra_inputs_lose_their_batch_axis_too(tmp_path):
    path = built(tmp_path, [node("Mul", "x,gain", "a"), node("MatMul", "w,a")], [4], w=noise(3, 4))
    graph = onnx.load(path)
    graph.graph.input.append(onnx.helper.make_tensor_value_info("gain", onnx.TensorProto.FLOAT, [4]))
    onnx.save(graph, path)
    model, x, gain = Onnx(path, extra_names=("gain",)), noise(5, 4), noise(5, 4).flip(0)
    expected = (x * gain) @ noise(3, 4).T
    assert np.allclose(model(x.numpy(), gain=gain.numpy()), expected)
    assert_close(model.differentiable()(x, gain=gain), expected)
