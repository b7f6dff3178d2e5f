"""Run the linear models of ai.onnx.ml, which skl2onnx writes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.models.adapters.onnx.in_torch.program import Node, Operator
from jostle.models.gradients.source import NoGradient


def _scaler(node: Node, x: Tensor) -> Tensor:
    return (x - x.new_tensor(node.get("offset", 0))) * x.new_tensor(node.get("scale", 1))


def _linear_classifier(node: Node, x: Tensor) -> tuple[Tensor, Tensor]:
    weight = x.new_tensor(node.get("coefficients")).reshape(-1, x.shape[1])
    scores = F.linear(x, weight, x.new_tensor(node.get("intercepts", [0] * len(weight))))
    if len(weight) == 1:
        scores = torch.cat([-scores, scores], 1)
    classes = torch.tensor(node.get("classlabels_ints", range(scores.shape[1])), device=x.device)
    return classes[scores.argmax(1)], _transformed(scores, node.get("post_transform", "NONE"))


def _transformed(scores: Tensor, transform: str) -> Tensor:
    if transform == "SOFTMAX":
        return scores.softmax(1)
    if transform == "LOGISTIC":
        return scores.sigmoid()
    if transform == "NONE":
        return scores
    raise NoGradient(f"the ONNX operator LinearClassifier is not supported with {transform}")


def _normalizer(node: Node, x: Tensor) -> Tensor:
    norm = node.get("norm", "MAX")
    if norm != "MAX":
        return F.normalize(x, {"L1": 1, "L2": 2}[norm], dim=-1, eps=1e-37)
    highest = x.amax(-1, keepdim=True)
    return x / highest.masked_fill(highest == 0, 1)


OPERATORS: dict[str, Operator] = {
    "ArrayFeatureExtractor": lambda node, x, indices: x[..., indices.flatten()],
    "LinearClassifier": _linear_classifier,
    "Normalizer": _normalizer,
    "Scaler": _scaler,
    "ZipMap": lambda node, probabilities: probabilities,
}
