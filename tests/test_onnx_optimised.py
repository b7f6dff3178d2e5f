"""Files that onnxruntime's own tools have optimised keep the gradient of the network that they came from."""

import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnx_helpers import Calibration, assert_agrees, assert_close, built, gradient, node, noise
from onnxruntime import quantization
from torch import nn

import jostle
from jostle.models.adapters.onnx.in_torch.module import GraphModule

pytestmark = pytest.mark.filterwarnings("ignore")


class Convolutional(nn.Module):
    """It has each kind of convolution that the blocked layout stores differently."""

    shape = (3, 8, 8)

    def __init__(self):
        super().__init__()
        self.stem, self.plain = nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 32, 3, padding=1)
        self.depthwise, self.grouped = nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.Conv2d(32, 32, 1, groups=2)
        self.uneven, self.narrow = nn.Conv2d(32, 20, 1), nn.Conv2d(20, 12, 1)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 3))

    def forward(self, x):
        x = F.max_pool2d(self.stem(x).relu(), 2)
        x = F.silu(self.depthwise((self.plain(x) + x).relu()))
        x = F.interpolate(self.grouped(x + x.mean((2, 3), keepdim=True)), scale_factor=2.0)
        x = self.narrow(F.relu6(self.uneven(F.avg_pool2d(x, 2))))
        return self.head(F.adaptive_avg_pool2d(x, 1))


class Transformer(nn.Module):
    shape = (5, 8)

    def __init__(self):
        super().__init__()
        self.query, self.inner, self.outer = (nn.Linear(8, 8) for _ in range(3))
        self.norm, self.head = nn.LayerNorm(8), nn.Linear(8, 3)

    def forward(self, x):
        x = x + (self.query(x) @ x.transpose(1, 2) / 3).softmax(-1) @ x
        return self.head(self.norm(x + self.outer(F.gelu(self.inner(x))))[:, 0])


class Recurrent(nn.Module):
    shape = (6, 4)

    def __init__(self, kind=nn.LSTM):
        super().__init__()
        self.layers, self.head = kind(4, 5, 2, batch_first=True, bidirectional=True), nn.Linear(10, 3)

    def forward(self, x):
        return self.head(self.layers(x)[0].mean(1))


def export(build, path, dynamic=True):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = build().eval()
    axes = {"x": {0: "rows"}} if dynamic else None
    torch.onnx.export(net, (noise(1, *net.shape),), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return net, noise(3, *net.shape)


def optimise(path, level="ALL"):
    """Return the optimised file, and the operators of onnxruntime's own in it."""
    options, optimised = onnxruntime.SessionOptions(), path.with_name("optimised.onnx")
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath, options.log_severity_level = str(optimised), 3
    onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return optimised, {entry.op_type for entry in onnx.load(optimised).graph.node if entry.domain}


def assert_same_direction(given, expected):
    assert torch.cosine_similarity(given.flatten(), expected.flatten(), 0) > 0.9


@pytest.mark.parametrize("level", ["EXTENDED", "ALL"])
@pytest.mark.parametrize(("build", "fused"), [(Convolutional, "FusedGemm"), (Transformer, "BiasGelu")])
def test_fused_and_blocked_operators(tmp_path, build, fused, level):
    net, x = export(build, tmp_path / "m.onnx")
    optimised, operators = optimise(tmp_path / "m.onnx", level)
    assert fused in operators
    assert_close(gradient(assert_agrees(optimised, x), x), gradient(net, x))


def test_the_transformers_optimiser(tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    net, x = export(Transformer, tmp_path / "m.onnx")
    optimised = optimize_model(str(tmp_path / "m.onnx"), "bert", opt_level=0)
    optimised.save_model_to_file(str(tmp_path / "optimised.onnx"))
    assert optimised.get_fused_operator_statistics()["SkipLayerNormalization"]
    assert_close(gradient(assert_agrees(tmp_path / "optimised.onnx", x), x), gradient(net, x))


@pytest.mark.parametrize(
    ("build", "fused"),
    [(Convolutional, "NhwcMaxPool"), (Transformer, "DynamicQuantizeMatMul"), (Recurrent, "DynamicQuantizeLSTM")],
)
def test_quantised_and_then_optimised(tmp_path, build, fused):
    source, quantised, unsigned = tmp_path / "m.onnx", tmp_path / "int8.onnx", quantization.QuantType.QUInt8
    net, x = export(build, source)
    if build is Convolutional:
        wider = Calibration(torch.cat([x, 2 * x, -x]))  # a value at the end of its range has no slope
        quantization.quantize_static(source, quantised, wider, activation_type=unsigned, weight_type=unsigned)
    else:
        quantization.quantize_dynamic(source, quantised, weight_type=unsigned, per_channel=True)
    optimised, operators = optimise(quantised)
    assert fused in operators
    assert_same_direction(gradient(assert_agrees(optimised, x, share=0.04), x), gradient(net, x))


def test_quantised_attention(tmp_path):
    x, weights = noise(2, 5, 8), {"w": noise(8, 24) - 0.5, "b": noise(24)}
    nodes = [node("Attention", "x,w,b", "a", domain="com.microsoft", num_heads=2), node("Flatten", "a")]
    source, quantised = built(tmp_path, nodes, ["rows", 5, 8], **weights), tmp_path / "int8.onnx"
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, quantised, weight_type=quantization.QuantType.QUInt8, extra_options=options)
    assert "QAttention" in {entry.op_type for entry in onnx.load(quantised).graph.node}
    assert_same_direction(gradient(assert_agrees(quantised, x, 1e-3), x), gradient(assert_agrees(source, x), x))


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent_exports(tmp_path, kind, dynamic):
    net, x = export(lambda: Recurrent(kind), tmp_path / "m.onnx", dynamic)
    module = assert_agrees(tmp_path / "m.onnx", x)
    assert_close(gradient(module, x), gradient(net, x))
    assert isinstance(module, GraphModule)  # it is not run one row at a time


def test_an_optimised_file_gets_the_figure_and_the_proofs_of_its_source(digits, tmp_path):
    net, x, y = digits
    torch.onnx.export(net.eval(), (x[:1],), tmp_path / "m.onnx", dynamo=False)
    optimised, operators = optimise(tmp_path / "m.onnx")
    settings = {"eps": 0.05, "budget": 150, "effort": "quick", "prove": True}
    report, source = (jostle.evaluate(model, x[:8], y[:8], **settings) for model in (optimised, net))
    assert "FusedGemm" in operators
    assert report.pgd_accuracy == source.pgd_accuracy
    assert report.proved_accuracy == source.proved_accuracy > 0
