"""These patterns are worth trying on any picture or signal, before anything is known of the model."""

import math

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.streams import Streams

_DETAIL = 0.09  # An input's detail lies above so many cycles a pixel.
_SLOWEST, _FASTEST = 0.1, 0.55  # A wave has between so many cycles a pixel.
_TINTED = 0.1  # This share of the waves is coloured.


def blurred(layout: Layout, values: Tensor, cutoff: float) -> Tensor:
    """Blur the values by a Gaussian, whose `cutoff` is in cycles a pixel. Edges are mirrored."""
    for axis in layout.spatial:
        size = layout.shape[axis]
        frequency = torch.fft.rfftfreq(2 * size, device=values.device)
        passed = (-(frequency / cutoff).square()).exp().view(-1, *[1] * (len(layout.shape) - axis - 1))
        mirrored = torch.fft.rfft(torch.cat([values, values.flip(axis + 1)], axis + 1), dim=axis + 1)
        values = torch.fft.irfft(mirrored * passed, dim=axis + 1).narrow(axis + 1, 0, size)
    return values.contiguous()


def detail(layout: Layout, inputs: Tensor) -> Tensor:
    """Return each input less its blur. A model knows the class by this detail, so the gradient leans against it."""
    return standardised(inputs - blurred(layout, inputs, _DETAIL)) if layout.ordered else torch.zeros_like(inputs)


def waves(layout: Layout, random: Streams, count: int = 1) -> Tensor:
    """Return stripes of any angle and width, mostly grey. Convolutions answer to them far more than to noise.

    There are `count` for each input, one input after another.
    """
    colours = layout.along(layout.channel)
    draws = [3, len(layout.spatial), math.prod(colours)]
    (phase, pitch, tinted), heading, tints = torch.split(random.uniform(count, sum(draws)).flatten(0, 1).T, draws)
    speeds = torch.nn.functional.normalize(heading - 0.5, dim=0) * (_SLOWEST + (_FASTEST - _SLOWEST) * pitch)
    cycles = phase.view(-1, *layout.along())
    for speed, position in zip(speeds, layout.positions):
        cycles = cycles + spread_over(speed, position) * position
    tint = torch.where(tints * (tinted < _TINTED) < 0.5, 1.0, -1.0).T.view(-1, *colours)
    return torch.sin(2 * math.pi * cycles) * tint


def standardised(values: Tensor) -> Tensor:
    """Scale each input's values to a root mean square of 1, unless they are all zero."""
    scale = torch.linalg.vector_norm(values, dim=tuple(range(1, values.ndim)), keepdim=True)
    scaled: Tensor = values * (values[0].numel() ** 0.5 / scale.clamp(min=1e-20))
    return scaled
