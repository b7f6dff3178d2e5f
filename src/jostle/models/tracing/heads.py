"""Find the places in a forward pass where scores for the classes first appear."""

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor

from jostle.models.tracing.node import Kind, TapeNode

_FINISHING = {"add", "radd", "sub", "batch_norm", "identity", "dequantize", "float", "to", "contiguous", "clone"}
_LAYERS = {"linear", "linear_dynamic", "matmul", "addmm", "mm", "conv2d"}
_LEAST_AGREEMENT = 0.3  # Members of an ensemble reach an `agreement` of 0.8, and hidden layers stay near 0.
_MOST_HIDDEN = 10  # A model of labels may have up to this many times the classes seen so far.


class Folding(Enum):
    """A model may score several copies of each input, as randomised smoothing does. This is the order of their rows."""

    BY_INPUT = auto()  # All the copies of the first input come first, as after `repeat_interleave`.
    BY_COPY = auto()  # The first copy of every input comes first, as after `repeat`.


@dataclass(frozen=True)
class Head:
    """A head is one set of class scores for a batch. It has several nodes if inputs are scored one at a time."""

    nodes: tuple[TapeNode, ...]
    inputs: int
    folding: Folding = Folding.BY_INPUT
    sign: int = 1  # This is -1 if the values are distances to the classes.

    @property
    def width(self) -> int:
        return self.nodes[0].shape[-1]

    def by_input(self, values: list[Tensor]) -> Tensor:
        """Arrange the values of its nodes as (inputs, copies, classes)."""
        rows = torch.cat([value.flatten(0, -2) for value in values]).float()
        if self.folding is Folding.BY_INPUT:
            return rows.view(self.inputs, -1, self.width)
        return rows.view(-1, self.inputs, self.width).transpose(0, 1)

    def recorded(self) -> Tensor:
        return self.by_input([node.value for node in self.nodes if node.value is not None])

    def scores(self, values: list[Tensor]) -> Tensor:
        """Return one row for each input. Copies vote by their probabilities, as in SmoothAdv (Salman et al. 2019)."""
        copies = self.sign * self.by_input(values)
        if copies.shape[1] == 1 or self.width == 1:
            return copies.mean(1)
        return copies.log_softmax(2).logsumexp(1) - math.log(copies.shape[1])


def candidates(nodes: list[TapeNode], inputs: int, widths: range, axes: int) -> list[Head]:
    """Return what may be class scores for a batch of so many inputs. With three axes, one of them is for copies."""
    alike: dict[int, list[TapeNode]] = defaultdict(list)
    for node in _first_rows(nodes, widths, axes):
        alike[node.shape[-1]].append(node)
    return [head for same_width in alike.values() for head in _as_heads(same_width, inputs)]


def _as_heads(nodes: list[TapeNode], inputs: int) -> list[Head]:
    """Rows can belong to the inputs in several ways. Take the one that makes each input's rows most alike."""
    whole_batches = [node for node in nodes if _row_count(node) % inputs == 0]
    readings = [[Head((node,), inputs, folding) for node in whole_batches] for folding in Folding]
    is_looped = len(nodes) % inputs == 0 and sum(map(_row_count, nodes)) % inputs == 0
    if not whole_batches:
        return [Head(tuple(nodes), inputs)] if is_looped else []
    if is_looped and inputs > 1:
        readings.append([Head(tuple(nodes), inputs)])
    return min(readings, key=_scatter)


def _row_count(node: TapeNode) -> int:
    return math.prod(node.shape[:-1])


def _scatter(heads: list[Head]) -> float:
    """Return the variance among the rows that these heads give to the same input."""
    rows = torch.cat([head.recorded() for head in heads], 1)
    return float(rows.nan_to_num(0, 0, 0).var(1, correction=0).mean())


def _first_rows(nodes: list[TapeNode], widths: range, axes: int) -> list[TapeNode]:
    """Return the rows of a fitting width that do not follow straight from other such rows, each after its bias."""

    def fits(node: TapeNode) -> bool:
        return node.value is not None and len(node.shape) == axes and _row_count(node) > 0 and node.shape[-1] in widths

    found: list[TapeNode] = []
    after_scores: set[TapeNode] = set()  # These follow from scores, with no layer between.
    for node in nodes:
        parents = node.parents
        if after_scores.intersection(parents) and node.name not in _LAYERS:
            after_scores.add(node)
            if node.name in _FINISHING and len(parents) == 1 and parents[0] in found and fits(node):
                found[found.index(parents[0])] = node
        elif node.kind is Kind.CALL and fits(node) and not node.discrete:
            after_scores.add(node)
            found.append(node)
    return found


def widths_for(classes: int, all_known: bool, spare_column: bool) -> range:
    least = classes - 1 if spare_column else classes
    most = classes if all_known else _MOST_HIDDEN * classes
    return range(least, most + 1)


def agreement(inside: Tensor, scores: Tensor, tags: bool) -> float:
    """Return how high the model's answers rank in `inside`, from -1 to 1."""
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


def orientation(head: Head, scores: Tensor, tags: bool) -> int:
    """Return 1 for class scores, -1 for distances to the classes, and 0 for anything else."""
    inside = head.recorded().mean(1)
    if head.width == 1:
        inside = torch.cat([torch.zeros_like(inside), inside], 1)
    found = agreement(inside, scores, tags)
    if abs(found) < _LEAST_AGREEMENT:
        return 0
    return 1 if found > 0 else -1
