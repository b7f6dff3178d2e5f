"""Build the network of one row, and number its neurons so that marks can name them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.proofs.claims import NoProof
from jostle.proofs.networks.layers import Affine, Gather, Map, Network, Rectifier, Scaling
from jostle.proofs.networks.marks import MARK_DTYPE, MOST_NEURONS, Marked

_MOST_RECTIFIERS = 100_000


@dataclass(frozen=True)
class RowNetwork:
    """This is what a forward pass does to one row, up to a last softmax or sigmoid."""

    network: Network
    normalised: bool  # It is true if such a last step was left out.


class Builder:
    def __init__(self, inputs: int, device: torch.device) -> None:
        self.network, self._device = Network(inputs, []), device
        self._first_marks = [1, 1 + inputs]  # There is one for each position, and one for the next.
        self._reasons: list[str] = []
        self._normalisers: dict[int, str] = {}  # This names the softmaxes and sigmoids by position.
        self._rectifiers = 0

    def unknown(self, reason: str) -> float:
        """Return the mark for values that are not understood for this reason."""
        if reason not in self._reasons:
            self._reasons.append(reason)
        return -1.0 - self._reasons.index(reason)

    def marks_at(self, position: int) -> Tensor:
        return torch.arange(*self._first_marks[position : position + 2], dtype=MARK_DTYPE, device=self._device)

    def affine(self, terms: list[tuple[int, Map]], bias: Tensor) -> int:
        return self._add(Affine(terms, bias.flatten()))

    def weighted_sum(self, terms: list[tuple[int, Tensor | float]], bias: Tensor | float = 0.0) -> int:
        zeros = torch.zeros(self.network.width(terms[0][0]), dtype=torch.float64, device=self._device)
        return self.affine([(source, Scaling(weight)) for source, weight in terms], zeros + bias)

    def rectifier(self, source: int) -> int:
        self._rectifiers += self.network.width(source)
        if self._rectifiers > _MOST_RECTIFIERS:
            raise NoProof(f"the network is too large, with more than {_MOST_RECTIFIERS:,} ReLUs")
        return self._add(Rectifier(source))

    def normaliser(self, name: str, source: int) -> int:
        """Add a stand-in for a softmax or a sigmoid. It changes no decision, as long as nothing comes after it."""
        position = self.weighted_sum([(source, 1.0)])
        self._normalisers[position] = name
        return position

    def position_of(self, marked: Marked) -> int:
        """Return the position of a layer that holds these constants and neurons in order, adding one if need be."""
        marks = marked.marks.flatten().long()
        positions = self._positions(marks)
        terms: list[tuple[int, Map]] = []
        for position in positions[marks > 0].unique().tolist():
            if position in self._normalisers:
                raise NoProof(f"the operation {self._normalisers[position]!r} is covered only as the last step")
            if self._is_whole_layer(marks, position):
                return int(position)
            sources = torch.where(positions == position, marks - self._first_marks[position], -1)
            terms.append((position, Gather(sources, self.network.width(position))))
        return self.affine(terms, torch.where(marks == 0, marked.values.detach().flatten().double(), 0))

    def finished(self, scores: Marked) -> RowNetwork:
        """Return the network that ends in the row's scores."""
        if (worst := int(scores.marks.min())) < 0:
            raise NoProof(self._reasons[-1 - worst])
        if scores.is_constant:
            raise NoProof("its output cannot be traced to its input through operations that are covered")
        marks = scores.marks.flatten().long()
        last = int(self._positions(marks).max())
        normalised = last in self._normalisers and self._is_whole_layer(marks, last)
        if normalised and self._normalisers[last] == "sigmoid" and len(marks) > 1:
            raise NoProof("the operation 'sigmoid' is covered only on a single score")
        self.weighted_sum([(last if normalised else self.position_of(scores), 1.0)])
        return RowNetwork(self.network.pruned(), normalised)

    def _add(self, layer: Affine | Rectifier) -> int:
        position = self.network.add(layer)
        self._first_marks.append(self._first_marks[-1] + self.network.width(position))
        if self._first_marks[-1] > MOST_NEURONS:
            raise NoProof(f"the network is too large, with more than {MOST_NEURONS:,} values in its layers")
        return position

    def _positions(self, marks: Tensor) -> Tensor:
        return torch.searchsorted(marks.new_tensor(self._first_marks), marks, right=True) - 1

    def _is_whole_layer(self, marks: Tensor, position: int) -> bool:
        return torch.equal(marks, self.marks_at(position).long())
