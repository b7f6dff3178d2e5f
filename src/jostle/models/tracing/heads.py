"""Find the places in a forward pass where scores for the classes first appear."""

import torch
from torch import Tensor

from jostle.models.tracing.node import Kind, Node

_FINISHING = {"add", "radd", "sub", "batch_norm", "identity", "dequantize", "float", "to", "contiguous", "clone"}
_LEAST_AGREEMENT = 0.3  # of `agreement`. Members of the zoo's ensembles reach 0.8, and hidden layers stay near 0
_MOST_HIDDEN = 10  # times the classes seen, where a model of labels may have more


def candidates(nodes: list[Node], rows: int, widths: range) -> list[Node]:
    """Rows of a fitting width that do not follow straight from other such rows, each with its bias added."""

    def fits(node: Node) -> bool:
        return node.value is not None and len(node.shape) == 2 and node.shape[0] == rows and node.shape[1] in widths

    found: list[Node] = []
    after_scores: dict[Node, int] = {}  # the width of the scores that a node follows from with no layer between
    for node in nodes:
        parents = node.parents
        inherited = {after_scores[parent] for parent in parents if parent in after_scores}
        is_layer = node.name in ("linear", "linear_dynamic", "matmul", "addmm", "mm", "conv2d")
        if inherited and not is_layer:
            after_scores[node] = min(inherited)
            if node.name in _FINISHING and len(parents) == 1 and parents[0] in found and fits(node):
                found[found.index(parents[0])] = node
        elif node.kind is Kind.CALL and fits(node) and not node.discrete:
            after_scores[node] = node.shape[1]
            found.append(node)
    return found


def widths_for(classes: int, all_known: bool, spare_column: bool) -> range:
    return range(classes - spare_column, (classes if all_known else _MOST_HIDDEN * classes) + 1)


def agreement(inside: Tensor, scores: Tensor, tags: bool) -> float:
    """From -1 to 1: how high the model's answers rank in `inside`."""
    if tags:
        return 2 * float(((inside > 0) == (scores > 0)).float().mean()) - 1
    shared = min(inside.shape[1], scores.shape[1])
    answers, decided = scores[:, :shared].argmax(1), scores[:, :shared].amax(1) > scores[:, :shared].amin(1)
    if not decided.any():
        return 0
    beaten = (inside < inside.gather(1, answers[:, None])).sum(1) / (inside.shape[1] - 1)
    top = inside.argmax(1) == answers
    bottom = inside.argmin(1) == answers
    return float(((2 * beaten - 1) * torch.where(top | bottom, 1, 0.25))[decided].mean())


def orientation(inside: Tensor, scores: Tensor, tags: bool) -> int:
    """1 for class scores, -1 for distances to the classes, and 0 for anything else."""
    found = agreement(inside, scores, tags)
    return 0 if abs(found) < _LEAST_AGREEMENT else 1 if found > 0 else -1
