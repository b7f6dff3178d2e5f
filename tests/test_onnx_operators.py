"""Single operators give onnxruntime's values, and a gradient that predicts how those values change."""

import copy
import itertools

import numpy as np
import pytest
import torch
from onnx_helpers import assert_agrees, built, node, noise
from stand_in_device import DEVICE, stand_in

from jostle.models.adapters.onnx.model import Onnx
from jostle.models.gradients.source import NoGradient

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.uniform(-0.6, 0.6, shape).astype("float32")


def fused(operator, inputs="x", output="y", **attributes):
    return node(operator, inputs, output, domain="com.microsoft", **attributes)


def case(nodes, shape, opset=18, **constants):
    nodes = nodes if isinstance(nodes, list) else [nodes]
    return pytest.param(nodes, shape, opset, constants, id=nodes[0].op_type)


def assert_follows_onnxruntime(folder, nodes, shape, opset, constants):
    *steps, last = nodes
    last = copy.deepcopy(last)
    last.output[:] = ["z" if name == "y" else name for name in last.output]
    path = built(folder, [*steps, last, node("Flatten", "z")], shape, opset, **constants)
    x = noise(*shape) - 0.4
    module, model = assert_agrees(path, x), Onnx(path)
    mix = noise(*module(x).shape)
    (slopes,) = torch.autograd.grad((module(x.requires_grad_()) * mix).sum(), x)
    step = (1e-3 * slopes / slopes.abs().max()).numpy()
    change = (model(x.detach().numpy() + step) - model(x.detach().numpy() - step)) * mix.numpy()
    assert change.sum() == pytest.approx(2 * (slopes.numpy() * step).sum(), rel=0.03)
    return module, x.detach()


PICTURES, TOKENS = (2, 8, 5, 6), (2, 5, 8)
FILTER = {"w": weights(8, 8, 3, 3), "b": weights(8)}
NORM = {"skip": weights(1, 5, 8), "scale": weights(8), "shift": weights(8), "b": weights(8)}
PROJECTION = {"w": weights(8, 24), "b": weights(24)}
KEYS = {"k": weights(2, 3, 8), "v": weights(2, 3, 8), "b": weights(24)}
MASK = np.int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])

FUSED = [
    *(
        case(fused("FusedConv", "x,w,b,x", pads=[1] * 4, activation=name, **settings), PICTURES, **FILTER)
        for name, settings in [
            ("Relu", {}),
            ("Clip", {"activation_params": [-0.2, 0.5]}),
            ("LeakyRelu", {"activation_params": [0.3]}),
            ("HardSigmoid", {"activation_params": [0.4, 0.3]}),
        ]
    ),
    *(
        case(fused("FusedGemm", "x,w,b", alpha=2.0, activation=name, **settings), (3, 4), w=weights(4, 5), b=weights(5))
        for name, settings in [
            ("Tanh", {}),
            ("LeakyRelu", {"activation_alpha": 0.3}),
            ("Selu", {"activation_alpha": 1.2, "activation_gamma": 0.7}),
            ("ScaledTanh", {"activation_alpha": 1.2, "activation_beta": 0.7}),
        ]
    ),
    case(fused("FusedMatMul", "x,x", transB=1, alpha=0.3), TOKENS),
    case(fused("FusedMatMul", "x,w", transA=1), TOKENS, w=weights(5, 3)),
    case(fused("FusedMatMul", "x,x", transBatchA=1, transBatchB=1, transA=1), (2, 2, 3, 4)),
    *(
        case(
            fused("MatMulNBits", inputs, K=40, N=5, bits=4, block_size=16),
            (2, 40),
            w=RANDOM.integers(0, 256, (5, 3, 8), "uint8"),
            scale=weights(5, 3),
            zero=RANDOM.integers(0, 256, (5, 2), "uint8"),
            b=weights(5),
        )
        for inputs in ("x,w,scale", "x,w,scale,zero,,b")
    ),
    case(fused("Gelu"), TOKENS),
    case(fused("BiasGelu", "x,b"), TOKENS, b=weights(8) * 4),
    case(fused("FastGelu", "x,b"), TOKENS, b=weights(8) * 4),
    case(fused("FastGelu"), TOKENS),
    case(fused("QuickGelu"), TOKENS),
    case(fused("QuickGelu", alpha=1.0), TOKENS),
    case(node("SimplifiedLayerNormalization", "x,scale"), TOKENS, scale=weights(8)),
    case([fused("SkipLayerNormalization", "x,skip,scale,shift,b", "a,,,c"), node("Mul", "a,c")], TOKENS, **NORM),
    case([fused("SkipSimplifiedLayerNormalization", "x,skip,scale,b", "a,,,c"), node("Mul", "a,c")], TOKENS, **NORM),
    case(fused("Attention", "x,w,b", num_heads=2), TOKENS, **PROJECTION),
    case(fused("Attention", "x,w,b", num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=2.0), TOKENS, **PROJECTION),
    *(
        case(fused("Attention", "x,w,b,mask", num_heads=2), TOKENS, mask=mask, **PROJECTION)
        for mask in (MASK, np.int32([3, 5]), np.int32([3, 5, 0, 2]), np.int32(weights(2, 5, 5) > -0.4))
    ),
    case(fused("Attention", "x,w,b,,,a", num_heads=2, unidirectional=1), TOKENS, a=weights(2, 2, 5, 5), **PROJECTION),
    case(fused("MultiHeadAttention", "x,k,v,b", num_heads=4), TOKENS, **KEYS),
    case(fused("MultiHeadAttention", "x,x,x,,mask,a", num_heads=2), TOKENS, mask=MASK, a=weights(1, 2, 5, 5)),
    case(fused("MultiHeadAttention", "x,x,x", num_heads=2, unidirectional=1), TOKENS),
]

TRANSPOSED = {"w": weights(8, 2, 3, 3)}
STANDARD = [
    case(
        node("Attention", "x,k,k,mask", q_num_heads=4, kv_num_heads=2, is_causal=1),
        TOKENS,
        opset=23,
        k=weights(2, 5, 4),
        mask=np.tile([True, True, False, True, True], (5, 1)),
    ),
    *(
        case(node("ScatterND", "x,at,new", reduction=name), TOKENS, at=[[0, 1], [-1, -2]], new=weights(2, 8))
        for name in ("none", "add", "mul", "max", "min")
    ),
    case(node("ScatterND", "base,at,x"), TOKENS, base=weights(2, 5, 8), at=[[1], [0]]),
    case(node("ScatterElements", "x,at,new", axis=-1), (2, 4), at=[[0, -1], [2, 1]], new=weights(2, 2)),
    case(node("GatherND", "x,at"), TOKENS, at=[[[0, 1], [1, -1]], [[1, 1], [0, 4]]]),
    case(node("GatherND", "x,at", batch_dims=1), TOKENS, at=[[[1], [-1]], [[0], [3]]]),
    case(node("DepthToSpace", blocksize=2), PICTURES),
    case(node("DepthToSpace", blocksize=2, mode="CRD"), PICTURES),
    case(node("SpaceToDepth", blocksize=2), (2, 3, 4, 6)),
    *(
        case(node("ConvTranspose", "x,w", strides=[2, 2], **settings), PICTURES, **TRANSPOSED)
        for settings in [
            {"pads": [1, 0, 2, 1], "output_padding": [1, 0], "group": 2, "dilations": [1, 2]},
            {"output_padding": [1, 1]},
            {"auto_pad": "SAME_UPPER"},
            {"auto_pad": "SAME_LOWER"},
            {"output_shape": [10, 14]},
        ]
    ),
    case(node("ConvTranspose", "x,w,b", pads=[1, 1]), (2, 3, 6), w=weights(3, 2, 4), b=weights(2)),
    case(node("LRN", size=5, alpha=3.0, beta=0.6, bias=2.0), PICTURES),
    case(node("GridSample", "x,grid", padding_mode="border"), PICTURES, grid=weights(2, 3, 3, 2) * 2),
    case(node("CumSum", "x,axis", reverse=1, exclusive=1), TOKENS, axis=np.int64(1)),
    case(node("Trilu", "x,k", upper=0), TOKENS, k=np.int64(1)),
    case([node("OneHot", "at,n,v", "h", axis=1), node("Mul", "x,h")], (2, 4), at=[1, -1], n=np.int64(4), v=weights(2)),
    *(case(node(name), TOKENS) for name in ("Acos", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan", "Celu")),
    case(node("ThresholdedRelu", alpha=-1.0), TOKENS),
    *(
        case(node("Resize", "x,scales", mode=mode), (2, 1, 7, 9), opset=10, scales=np.float32([1, 1, *scales]))
        for mode in ("nearest", "linear")
        for scales in ([0.6, 0.4], [1.5, 0.6], [2, 1.7])
    ),
    *(
        case(node(f"Reduce{name}", "x,axes", noop_with_empty_axes=1, keepdims=0), TOKENS, axes=np.zeros(0, "int64"))
        for name in ("SumSquare", "L1", "L2", "LogSumExp", "Sum", "Mean", "Max", "Prod")
    ),
]


@pytest.mark.parametrize(("nodes", "shape", "opset", "constants"), FUSED + STANDARD)
def test_values_and_slopes(tmp_path, nodes, shape, opset, constants):
    module, x = assert_follows_onnxruntime(tmp_path, nodes, shape, opset, constants)
    expected = module(x)
    with stand_in(), torch.no_grad():
        torch.testing.assert_close(module.to(DEVICE)(x.to(DEVICE)).cpu(), expected)


def test_slices_at_and_beyond_the_ends_of_the_axis(tmp_path):
    limits = [-(2**63), -9, -5, -4, -1, 0, 2, 4, 9, 2**31 - 1, 2**63 - 1]
    constants = {f"n{number}": [number] for number in {*limits, 1, -2}}
    settings = list(itertools.product(limits, limits, [1, 2, -1, -2]))
    nodes = [node("Slice", f"x,n{a},n{b},n1,n{step}", f"s{n}") for n, (a, b, step) in enumerate(settings)]
    joined = node("Concat", ",".join(entry.output[0] for entry in nodes), axis=1)
    assert_agrees(built(tmp_path, [*nodes, joined], ["rows", 4], **constants), noise(2, 4))


RECURRENT = [
    *((name, {"direction": way}, "") for name in ("RNN", "GRU", "LSTM") for way in ("reverse", "bidirectional")),
    *((name, {"direction": "bidirectional"}, "lengths") for name in ("RNN", "GRU", "LSTM")),
    *((name, {"clip": 0.3}, "") for name in ("RNN", "GRU", "LSTM")),
    ("GRU", {"linear_before_reset": 1, "direction": "bidirectional"}, ""),
    ("GRU", {"linear_before_reset": 1}, "lengths"),
    ("RNN", {"activations": ["Relu"]}, ""),
    ("GRU", {"activations": ["HardSigmoid", "Tanh"], "activation_alpha": [0.3], "activation_beta": [0.4]}, ""),
    ("LSTM", {"activations": ["Sigmoid", "LeakyRelu", "Softsign"], "activation_alpha": [0.3]}, ""),
    ("LSTM", {"input_forget": 1}, ""),
    ("LSTM", {}, "peepholes"),
]


@pytest.mark.parametrize(("name", "settings", "optional"), RECURRENT, ids=str)
def test_recurrent_layers(tmp_path, name, settings, optional):
    ways, gates = 1 + (settings.get("direction") == "bidirectional"), {"RNN": 3, "GRU": 9, "LSTM": 12}[name]
    constants = {"w": weights(ways, gates, 4), "r": weights(ways, gates, 3), "b": weights(ways, 2 * gates)}
    constants |= {"h": weights(ways, 2, 3), "c": weights(ways, 2, 3), "first": [0]}
    constants |= {"lengths": np.int32([5, 3]), "peepholes": weights(ways, 9)}
    inputs, states = f"steps,w,r,b,{optional if optional == 'lengths' else ''},h", ["last"]
    if name == "LSTM":
        inputs, states = inputs + (",c,peepholes" if optional == "peepholes" else ",c"), ["last", "cells"]
    nodes = [
        node("Transpose", "x", "steps", perm=[1, 0, 2]),
        node(name, inputs, ",".join(["every", *states]), hidden_size=3, **settings),
        *(node("Unsqueeze", f"{state},first", f"{state} as a step") for state in states),
        node("Concat", ",".join(["every", *(f"{state} as a step" for state in states)]), "joined", axis=0),
        node("Transpose", "joined", perm=[2, 0, 1, 3]),
    ]
    assert_follows_onnxruntime(tmp_path, nodes, (2, 5, 4), 14, constants)


def test_an_output_that_is_not_computed_is_named(tmp_path):
    nodes = [fused("SkipLayerNormalization", "x,x,scale", "a,mean"), node("Add", "a,mean")]
    with pytest.raises(NoGradient, match=r"SkipLayerNormalization \(its further outputs\)"):
        Onnx(built(tmp_path, nodes, ["rows", 5, 8], scale=weights(8))).differentiable()
