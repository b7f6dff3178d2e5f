"""A prior over gradients: neighbouring values, and the colours of one pixel, tend to agree."""

import torch
from torch import Tensor

from jostle.attacks.layout import Layout
from jostle.streams import Streams

_KNEE = 0.12  # cycles a pixel, above which power falls
_COLOUR = 0.3  # the power of differences between channels, against that of brightness


class Smoothness:
    """A stationary covariance with unit variance. With power 0, or for a table's row, it is the identity."""

    def __init__(self, layout: Layout, power: float, device: torch.device) -> None:
        self._layout, self._flat = layout, power == 0 or not layout.ordered
        self._axes = [axis + 1 for axis in layout.spatial]
        self._sizes = [layout.shape[axis] for axis in layout.spatial]
        frequency = sum(
            torch.fft.fftfreq(layout.shape[axis], device=device).square().view(layout.along(axis))
            for axis in layout.spatial
        )
        spectrum = (1 + torch.as_tensor(frequency) / _KNEE**2) ** -power
        self._spectrum = (spectrum / spectrum.mean()).narrow(layout.spatial[-1], 0, self._sizes[-1] // 2 + 1)
        self._root = self._spectrum.sqrt()

    def times(self, values: Tensor) -> Tensor:
        return self._filter(values, self._spectrum, _COLOUR)

    def draw(self, random: Streams) -> Tensor:
        if self._flat:
            return random.normal(*self._layout.shape)
        return self._filter(random.signs(1, *self._layout.shape)[:, 0], self._root, _COLOUR**0.5)

    def _filter(self, values: Tensor, spectrum: Tensor, colour: float) -> Tensor:
        if self._flat:
            return values.clone()
        channel = self._layout.channel
        if channel is not None and values.shape[channel + 1] > 1:
            values = torch.lerp(values.mean(channel + 1, keepdim=True), values, colour)
        frequencies = torch.fft.rfftn(values, dim=self._axes).mul_(spectrum)
        filtered: Tensor = torch.fft.irfftn(frequencies, self._sizes, self._axes)
        return filtered
