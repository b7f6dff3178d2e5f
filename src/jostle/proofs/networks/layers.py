"""A network as linear maps and ReLUs, in float64. Values are flat: (rows, neurons)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
import torch.nn.grad
from torch import Tensor


class Map(ABC):
    """A linear map, without a bias."""

    @abstractmethod
    def forward(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def backward(self, coefficients: Tensor) -> Tensor:
        """Its transpose."""

    def spread(self, radii: Tensor) -> Tensor:
        """The same map with each weight's absolute value. This serves where none is negative."""
        return self.forward(radii)


@dataclass
class Scale(Map):
    weights: Tensor | float

    def forward(self, values: Tensor) -> Tensor:
        return values * self.weights

    def backward(self, coefficients: Tensor) -> Tensor:
        return coefficients * self.weights

    def spread(self, radii: Tensor) -> Tensor:
        return self.forward(radii).abs()


@dataclass
class Dense(Map):
    weights: Tensor  # (outputs, inputs), applied along the last axis of the unflattened values

    def forward(self, values: Tensor) -> Tensor:
        return _along_last(values, self.weights.T)

    def backward(self, coefficients: Tensor) -> Tensor:
        return _along_last(coefficients, self.weights)

    def spread(self, radii: Tensor) -> Tensor:
        return _along_last(radii, self.weights.T.abs())


@dataclass
class Gather(Map):
    """Any rearrangement: each output is one input, or is nothing where its source is below zero."""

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
    settings: dict[str, Any]  # stride, padding, dilation and groups
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]

    def forward(self, values: Tensor) -> Tensor:
        return self._convolved(values, self.weights)

    def backward(self, coefficients: Tensor) -> Tensor:
        transposed: Callable[..., Tensor] = getattr(torch.nn.grad, f"conv{self.weights.ndim - 2}d_input")
        shaped = coefficients.view(-1, *self.output_shape)
        return transposed((len(shaped), *self.input_shape), self.weights, shaped, **self.settings).flatten(1)

    def spread(self, radii: Tensor) -> Tensor:
        return self._convolved(radii, self.weights.abs())

    def _convolved(self, values: Tensor, weights: Tensor) -> Tensor:
        convolve: Callable[..., Tensor] = getattr(F, f"conv{weights.ndim - 2}d")
        return convolve(values.view(-1, *self.input_shape), weights, None, **self.settings).flatten(1)


@dataclass
class Average(Map):
    """Pooling, or a mean or sum over some axes."""

    function: Callable[[Tensor], Tensor]
    input_shape: tuple[int, ...]

    def forward(self, values: Tensor) -> Tensor:
        return self.function(values.view(-1, *self.input_shape)).reshape(len(values), -1)

    def backward(self, coefficients: Tensor) -> Tensor:
        with torch.enable_grad():
            origin = coefficients.new_zeros(len(coefficients), math.prod(self.input_shape)).requires_grad_()
            return torch.autograd.grad(self.forward(origin), origin, coefficients)[0]


@dataclass
class Affine:
    terms: list[tuple[int, Map]]  # each an earlier layer's position, and what is done to its values
    bias: Tensor


@dataclass
class Rectifier:
    source: int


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

    def values(self, inputs: Tensor, known: dict[int, Tensor] | None = None) -> Tensor:
        """Of the last layer. `known` gives the values at some positions, and only later layers are run."""
        values = {0: inputs} if known is None else dict(known)
        for position in range(max(values) + 1, len(self.layers) + 1):
            layer = self.layers[position - 1]
            if isinstance(layer, Rectifier):
                values[position] = values[layer.source].relu()
            else:
                values[position] = sum((how.forward(values[source]) for source, how in layer.terms), layer.bias)
        return values[len(self.layers)]


def _along_last(values: Tensor, matrix: Tensor) -> Tensor:
    return (values.reshape(-1, len(matrix)) @ matrix).view(len(values), -1)
