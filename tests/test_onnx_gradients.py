import pickle

import numpy as np
import onnx
import pytest
import timm
import torch
from onnx import TensorProto, helper
from onnx_helpers import Calibration, assert_agrees, assert_close, built, gradient, node, noise
from onnxruntime import quantization

from jostle.models.adapters.onnx.in_torch.module import GraphModule
from jostle.models.adapters.onnx.model import Onnx
from jostle.models.gradients.source import NoGradient
from jostle.models.input_adapter import adapted

pytestmark = pytest.mark.filterwarnings("ignore")

NETS = {
    "resnet": lambda: timm.create_model("test_resnet", num_classes=5, zero_init_last=False),
    "mobilenet": lambda: timm.models.MobileNetV3(
        timm.models._efficientnet_builder.decode_arch_def([["ir_r2_k3_s2_e2_c8_se0.25"]]),
        num_classes=5,
        num_features=16,
        pad_type="same",
        act_layer=torch.nn.Hardswish,
    ),
    "convnext": lambda: timm.models.ConvNeXt(depths=(1, 1, 1, 1), dims=(8, 8, 8, 8), num_classes=5, ls_init_value=1),
    "vit": lambda: timm.models.VisionTransformer(32, 8, num_classes=5, embed_dim=16, depth=1, num_heads=2),
}


def exported(name, path, batch=None, dynamo=False, half=False, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = NETS[name]().eval()
        for parameter in net.parameters():  # or biases are all zero, and the exporters share or drop them
            parameter.data += 0.02 * torch.randn_like(parameter)
    x = noise(batch or 2, 3, 32, 32)
    if batch is None:
        options |= {"dynamic_shapes": ({0: "rows"},)} if dynamo else {"dynamic_axes": {"x": {0: "rows"}}}
    if half:
        net, x = net.half(), x.half()
    torch.onnx.export(net, (x,), path, input_names=["x"], dynamo=dynamo, verbose=False, **options)
    return net.float()


@pytest.mark.parametrize(
    ("name", "dynamo", "batch", "opset"),
    [(name, dynamo, batch, None) for name in NETS for dynamo in (False, True) for batch in (None, 1)]
    + [("vit", True, 2, 23), ("convnext", False, 2, 11)],
)
def test_exports_give_the_scores_and_gradients_of_their_source(tmp_path, name, dynamo, batch, opset):
    net, x = exported(name, tmp_path / "m.onnx", batch, dynamo, opset_version=opset), noise(3, 3, 32, 32)
    module = assert_agrees(tmp_path / "m.onnx", x)
    assert_close(gradient(module, x), gradient(net, x))
    assert isinstance(module, GraphModule)  # not split into the file's batches


def test_half_precision_is_computed_in_float32(tmp_path):
    net, x = exported("resnet", tmp_path / "m.onnx", half=True), noise(2, 3, 32, 32)
    module = assert_agrees(tmp_path / "m.onnx", x, share=1e-2)
    assert {buffer.dtype for buffer in module.buffers()} == {torch.float32}
    assert torch.cosine_similarity(gradient(module, x).flatten(), gradient(net, x).flatten(), 0) > 0.99


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "vit"])
def test_int8_graphs_have_nearly_the_gradient_of_their_source(tmp_path, name, form):
    source, path, x = tmp_path / "float.onnx", tmp_path / "m.onnx", noise(2, 3, 32, 32)
    net, unsigned = exported(name, source), quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=unsigned)
    else:
        options = {"activation_type": unsigned, "weight_type": unsigned, "per_channel": name == "resnet"}
        quantization.quantize_static(source, path, Calibration(x), quantization.QuantFormat[form], **options)
    slopes = gradient(assert_agrees(path, x, share=0.04), x).flatten()
    expected = gradient(net, x).flatten()
    assert slopes @ expected / slopes.norm() / expected.norm() > 0.8


def test_bytes_with_channels_last_as_tf2onnx_writes_them(tmp_path):
    nodes = [
        node("Cast", "x", "floats", to=TensorProto.FLOAT),
        node("Transpose", "floats", "first", perm=[0, 3, 1, 2]),
        node("Conv", "first,kernel", "convolved", auto_pad="SAME_UPPER", strides=[2, 2]),
        node("Clip", "convolved,zero,", "active"),
        node("GlobalAveragePool", "active", "pooled"),
        node("Squeeze", "pooled", "features", axes=[2, 3]),
        node("MatMul", "features,dense"),
    ]
    weights = {"kernel": noise(4, 3, 3, 3) - 0.5, "dense": noise(4, 5), "zero": np.float32(0)}
    path = built(tmp_path, nodes, ["rows", 8, 8, 3], opset=11, dtype=TensorProto.UINT8, **weights)
    model, x = adapted(Onnx(path), (3, 8, 8), torch.float32, byte_scale=False), (noise(2, 3, 8, 8) * 255).round() / 255
    assert_close(model.differentiable()(x), model(x.numpy()))
    assert gradient(model.differentiable(), x).any()


POOL = {"kernel_shape": [3, 3], "strides": [2, 2]}
SCALES = {"scales": np.float32([1, 1, 1.5, 0.6])}
SINGLE_NODES = [
    (node("MaxPool", pads=[0, 0, 1, 2], ceil_mode=1, **POOL), {}),
    (node("MaxPool", auto_pad="SAME_LOWER", **POOL), {}),
    (node("AveragePool", auto_pad="SAME_UPPER", **POOL), {}),
    (node("AveragePool", pads=[1, 1, 1, 1], ceil_mode=1, **POOL), {}),
    (node("AveragePool", pads=[0, 1, 1, 0], count_include_pad=1, **POOL), {}),
    (node("Pad", "x,pads", mode="reflect"), {"pads": [0, 0, 1, 2, 0, 0, 3, 0]}),
    (node("Pad", "x,pads", mode="edge"), {"pads": [0, 1, 1, 2, 0, 0, 3, 0]}),
    (node("Slice", "x,start,end,axis,step"), {"start": [-2], "end": [-(2**63)], "axis": [-1], "step": [-2]}),
    (node("Resize", "x,,scales"), SCALES),
    (node("Resize", "x,,scales", mode="cubic"), SCALES),
    (node("Resize", "x,,scales", mode="linear", coordinate_transformation_mode="align_corners"), SCALES),
    (node("Resize", "x,,scales", mode="linear", coordinate_transformation_mode="asymmetric"), SCALES),
    (node("Softmax"), {}),
    (node("HardSigmoid"), {}),
    (node("BatchNormalization", "x,a,b,b,a"), {"a": noise(3), "b": -noise(3)}),
]


@pytest.mark.parametrize("opset", [13, 19])
@pytest.mark.parametrize(("single", "constants"), SINGLE_NODES, ids=[entry.op_type for entry, _ in SINGLE_NODES])
def test_operators_follow_onnxruntime(tmp_path, single, constants, opset):
    assert_agrees(built(tmp_path, [single], ["rows", 3, 8, 10], opset, **constants), noise(2, 3, 8, 10) - 0.5)


def test_a_fixed_batch_whose_rows_mix_is_split_and_padded(tmp_path):
    nodes = [node("ReduceMean", "x", "mean", axes=[0]), node("Sub", "x,mean")]
    assert_agrees(built(tmp_path, nodes, [2, 4]), noise(5, 4))


@pytest.mark.parametrize("classes", [2, 3])
def test_scikit_learn_gives_the_probabilities_before_zipmap(tmp_path, classes):
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = noise(12, 4)
    fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(x.numpy(), np.arange(12) % classes)
    onnx.save(to_onnx(fitted, x.numpy()), tmp_path / "m.onnx")
    module = Onnx(tmp_path / "m.onnx").differentiable()
    assert_close(module(x), fitted.predict_proba(x.numpy()))
    assert gradient(module, x).all()


def test_the_files_of_the_zoo(zoo):
    paths = sorted((zoo.ROOT / "models").glob("*.onnx"))
    assert paths
    for path in paths:
        assert isinstance(assert_agrees(path, noise(2, *Onnx(path).card.shape)), GraphModule)


def test_local_functions_are_inlined(tmp_path):
    path = built(tmp_path, [node("Squash", domain="local")], ["rows", 4])
    model = onnx.load(path)
    model.functions.append(helper.make_function("local", "Squash", ["x"], ["y"], [node("Tanh")], model.opset_import))
    model.opset_import.append(helper.make_opsetid("local", 1))
    onnx.save(model, path)
    assert_agrees(path, noise(2, 4))


def test_an_unknown_operator_is_named(tmp_path):
    with pytest.raises(NoGradient, match="Hardmax"):
        Onnx(built(tmp_path, [node("Hardmax")], ["rows", 4])).differentiable()


def test_the_module_is_kept_but_not_pickled(tmp_path):
    model = Onnx(built(tmp_path, [node("MatMul", "x,dense")], ["rows", 4], dense=noise(4, 3)))
    before = pickle.dumps(model)
    with torch.inference_mode():
        module = model.differentiable()
    assert model.differentiable() is module
    assert pickle.dumps(model) == before
    assert gradient(module, noise(2, 4)).all()
