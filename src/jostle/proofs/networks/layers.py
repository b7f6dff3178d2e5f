"""Hold a network as linear maps and ReLUs, in float64. Values are flat, and shaped (rows, neurons)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
import torch.nn.grad
from torch import Tensor

_SAME = 1e-9  # The values of two equal networks may differ by this share of their size.


class Map(ABC):
    """A map is linear, and has no bias."""

    @abstractmethod
    def forward(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def backward(self, coefficients: Tensor) -> Tensor:
        """Apply the transpose."""

    def spread(self, radii: Tensor) -> Tensor:
        """Apply the map with each weight's absolute value. The default suits a map with no negative weight."""
        return self.forward(radii)


@dataclass
class Scaling(Map):
    weights: Tensor | float

    def forward(self, values: Tensor) -> Tensor:
        return values * self.weights

    def backward(self, coefficients: Tensor) -> Tensor:
        return coefficients * self.weights

    def spread(self, radii: Tensor) -> Tensor:
        return self.forward(radii).abs()


@dataclass
class Dense(Map):
    weights: Tensor  # They are shaped (outputs, inputs), and apply along the last axis of the unflattened values.

    def forward(self, values: Tensor) -> Tensor:
        return _along_last(values, self.weights.T)

    def backward(self, coefficients: Tensor) -> Tensor:
        return _along_last(coefficients, self.weights)

    def spread(self, radii: Tensor) -> Tensor:
        return _along_last(radii, self.weights.T.abs())


@dataclass
class Gather(Map):
    """Each output is one input, or is nothing where its source is below zero."""

    sources: Tensor
    inputs: int

    def forward(self, values: Tensor) -> Tensor:
        return values[:, self.sources.clamp(min=0)] * (self.sources >= 0)

    def backward(self, coefficients: Tensor) -> Tensor:
        total = coefficients.new_zeros(len(coefficients), self.inputs)
        return total.index_add_(1, self.sources.clamp(min=0), coefficients * (self.sources >= 0))


@dataclass
class Convolution(Map):
    weights: Tensor
    settings: dict[str, Any]  # These are the stride, padding, dilation and groups.
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]

    def forward(self, values: Tensor) -> Tensor:
        return self._convolved(values, self.weights)

    def backward(self, coefficients: Tensor) -> Tensor:
        transposed: Callable[..., Tensor] = getattr(torch.nn.grad, f"conv{self.weights.ndim - 2}d_input")
        shaped = coefficients.reshape(-1, *self.output_shape)
        passed = transposed((len(shaped), *self.input_shape), self.weights, shaped, **self.settings)
        return passed.reshape(len(coefficients), -1)

    def spread(self, radii: Tensor) -> Tensor:
        return self._convolved(radii, self.weights.abs())

    def _convolved(self, values: Tensor, weights: Tensor) -> Tensor:
        convolve: Callable[..., Tensor] = getattr(F, f"conv{weights.ndim - 2}d")
        return convolve(values.reshape(-1, *self.input_shape), weights, None, **self.settings).reshape(len(values), -1)


@dataclass
class AveragePool(Map):
    function: Callable[[Tensor], Tensor]
    input_shape: tuple[int, ...]  # This is the shape of one picture.
    inputs: int  # This counts the values of all the pictures of a row.

    def forward(self, values: Tensor) -> Tensor:
        return self.function(values.reshape(-1, *self.input_shape)).reshape(len(values), -1)

    def backward(self, coefficients: Tensor) -> Tensor:
        with torch.enable_grad():
            origin = coefficients.new_zeros(len(coefficients), self.inputs).requires_grad_()
            return torch.autograd.grad(self.forward(origin), origin, coefficients)[0]


@dataclass
class Affine:
    terms: list[tuple[int, Map]]  # Each holds an earlier layer's position, and the map of its values.
    bias: Tensor

    @property
    def sources(self) -> list[int]:
        return [source for source, _ in self.terms]

    def renumbered(self, positions: dict[int, int]) -> "Affine":
        return Affine([(positions[source], how) for source, how in self.terms], self.bias)

    def apply(self, values: dict[int, Tensor]) -> Tensor:
        return sum((how.forward(values[source]) for source, how in self.terms), self.bias)


@dataclass
class Rectifier:
    source: int

    @property
    def sources(self) -> list[int]:
        return [self.source]

    def renumbered(self, positions: dict[int, int]) -> "Rectifier":
        return Rectifier(positions[self.source])

    def apply(self, values: dict[int, Tensor]) -> Tensor:
        return values[self.source].relu()


@dataclass
class Network:
    """The input is at position 0, so layer k is at position k + 1. The last gives the scores."""

    inputs: int
    layers: list[Affine | Rectifier]

    def add(self, layer: Affine | Rectifier) -> int:
        self.layers.append(layer)
        return len(self.layers)

    def width(self, position: int) -> int:
        if not position:
            return self.inputs
        layer = self.layers[position - 1]
        return self.width(layer.source) if isinstance(layer, Rectifier) else len(layer.bias)

    def values(self, inputs: Tensor) -> Tensor:
        """Return the values of the last layer."""
        return self.values_from({0: inputs})

    def values_from(self, known: dict[int, Tensor]) -> Tensor:
        """Return the values of the last layer, given those at some positions that lie on every way to it."""
        values = dict(known)
        for position in self._needed(known):
            values[position] = self.layers[position - 1].apply(values)
        return values[len(self.layers)]

    def pruned(self) -> "Network":
        """Return the network without the layers that the last does not depend on."""
        network, positions = Network(self.inputs, []), {0: 0}
        for position in self._needed(positions):
            positions[position] = network.add(self.layers[position - 1].renumbered(positions))
        return network

    def computes_the_same_as(self, other: "Network", device: torch.device) -> bool:
        """With noise in place of each ReLU's output, all else is linear, and so one draw shows any difference."""
        mine, theirs = self._responses_to_noise(device), other._responses_to_noise(device)
        if [part.shape for part in mine] != [part.shape for part in theirs]:
            return False
        return all(torch.allclose(one, two, rtol=_SAME, atol=_SAME) for one, two in zip(mine, theirs))

    def _responses_to_noise(self, device: torch.device) -> list[Tensor]:
        """Return the inputs of each layer of ReLUs, and the scores."""
        random = torch.Generator().manual_seed(0)

        def noise(position: int) -> Tensor:
            return torch.randn(1, self.width(position), generator=random, dtype=torch.float64, device="cpu").to(device)

        values, responses = {0: noise(0)}, []
        for position, layer in enumerate(self.layers, 1):
            if isinstance(layer, Rectifier):
                responses.append(values[layer.source])
            values[position] = noise(position) if isinstance(layer, Rectifier) else layer.apply(values)
        return [*responses, values[len(self.layers)]]

    def _needed(self, known: Container[int]) -> list[int]:
        """Return the positions that must be worked out to get from the known ones to the last, in order."""
        needed, waiting = set[int](), [len(self.layers)]
        while waiting:
            position = waiting.pop()
            if position not in needed and position not in known:
                needed.add(position)
                waiting += self.layers[position - 1].sources
        return sorted(needed)


def _along_last(values: Tensor, matrix: Tensor) -> Tensor:
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(len(values), -1)
