"""Take apart the operators that onnxruntime's optimisers make by fusing several standard ones."""

from jostle.models.adapters.onnx.in_torch.program import Rewrite, Rule


def activated(rewrite: Rewrite, value: str) -> str:
    """Apply the activation that the node names, if any. FusedConv lists its settings, and FusedGemm names them."""
    node, prefix = rewrite.node, "activation_"
    if not (activation := node.get("activation")):
        return value
    listed_as = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    settings = {name.removeprefix(prefix): one for name, one in node.attributes.items() if name.startswith(prefix)}
    settings.update(zip(listed_as, settings.pop("params", ())))
    return rewrite.add(activation, [value], **settings)


def _conv(rewrite: Rewrite) -> str:
    convolved = rewrite.add("Conv", rewrite.inputs[:3], **rewrite.node.attributes)
    return activated(rewrite, rewrite.plus(convolved, rewrite.inputs[3]))


def _gemm(rewrite: Rewrite) -> str:
    return activated(rewrite, rewrite.add("Gemm", rewrite.inputs[:3], **rewrite.node.attributes))


def _gelu_with_bias(rewrite: Rewrite, approximate: str) -> str:
    return rewrite.add("Gelu", [rewrite.plus(*rewrite.inputs[:2])], approximate=approximate)


RULES: dict[str, Rule] = {
    "BiasGelu": lambda rewrite: _gelu_with_bias(rewrite, "none"),
    "FastGelu": lambda rewrite: _gelu_with_bias(rewrite, "tanh"),
    "FusedConv": _conv,
    "FusedGemm": _gemm,
    "QuickGelu": lambda rewrite: rewrite.add("Swish", rewrite.inputs[:1], alpha=rewrite.node.get("alpha", 1.702)),
}
