"""A gradient is expected to be smooth, much the same in each colour, and largest in the middle."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.patterns import standardised
from jostle.streams import Streams

_KNEE = 0.1  # Power falls above so many cycles a pixel.
_ROUGH = 0.02  # White noise has this share of the mean power.
_COLOUR = 0.3  # Differences between channels have this share of the power of brightness.
_FALL_OFF = 0.5  # The logarithm of a gradient's size falls by so much from the middle to an edge.


class Smoothness:
    """This prior is a covariance with a mean variance of about 1. With power 0, or for a row, it is the identity."""

    def __init__(self, layout: Layout, power: float, device: torch.device, settled: float = 0) -> None:
        """`settled` counts the measurements made for each value. They leave the least doubt where there was most."""
        self._layout, self._flat = layout, power == 0 or not layout.ordered
        self._axes = [axis + 1 for axis in layout.spatial]
        self._sizes = [layout.shape[axis] for axis in layout.spatial]
        self._power = power
        frequencies = [
            torch.fft.fftfreq(layout.shape[axis], device=device).view(layout.along(axis)) for axis in layout.spatial
        ]
        spectrum = 1 / (1 / self._power_at(frequencies) + settled)
        self._spectrum = (spectrum / spectrum.mean()).narrow(layout.spatial[-1], 0, self._sizes[-1] // 2 + 1)
        self._root = self._spectrum.sqrt()
        from_the_middle = sum(((2 * place + 1) / place.numel() - 1).square() for place in layout.positions)
        self._envelope = standardised((-_FALL_OFF * torch.as_tensor(from_the_middle)).exp())

    def times(self, values: Tensor, ceiling: Tensor | None = None) -> Tensor:
        """Multiply by the covariance. `ceiling` limits the variance at any frequency, for each input."""
        if self._flat:
            return values.clone()
        spectrum = self._spectrum if ceiling is None else self._spectrum.minimum(spread_over(ceiling, values))
        return self._filter(values * self._envelope, spectrum, _COLOUR)

    def power_of_cosines(self) -> Tensor:
        """Return the variance along each function of the cosine basis, in the shape of one input."""
        layout = self._layout
        power = self._power_at([position[0] / (2 * position.numel()) for position in layout.positions])
        power = (torch.ones_like(power) if self._flat else power).expand(layout.shape).clone()
        if layout.channel is not None:
            power.movedim(layout.channel, 0)[1:] *= _COLOUR
        return power

    def _power_at(self, frequencies: list[Tensor]) -> Tensor:
        squared = torch.as_tensor(sum(frequency.square() for frequency in frequencies))
        power: Tensor = (1 + squared / _KNEE**2) ** -self._power
        return power / power.mean() + _ROUGH

    def draw(self, random: Streams, count: int = 1) -> Tensor:
        """Return `count` draws for each input, one input after another."""
        if self._flat:
            return random.normal(count, *self._layout.shape).flatten(0, 1)
        return self._filter(random.signs(count, *self._layout.shape).flatten(0, 1), self._root, _COLOUR**0.5)

    def _filter(self, values: Tensor, spectrum: Tensor, colour: float) -> Tensor:
        channel = self._layout.channel
        if channel is not None and values.shape[channel + 1] > 1:
            values = torch.lerp(values.mean(channel + 1, keepdim=True), values, colour)
        frequencies = torch.fft.rfftn(values, dim=self._axes).mul_(spectrum)
        filtered: Tensor = torch.fft.irfftn(frequencies, self._sizes, self._axes)
        return filtered.mul_(self._envelope)
