"""Steps of random signs, along which a slope has the gradient's L2 length as its standard deviation."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.spaces import Ball


def movable(region: Ball) -> Tensor:
    """Return a mask, shaped (inputs, values), of the values that the threat lets change."""
    return (region.low < region.high).flatten(1)


def step_sizes(region: Ball, length: Tensor | float) -> Tensor:
    """Return how far each value moves in a step of `length` radii. It is never less than rounding would erase."""
    free = movable(region)
    even_share = 1 / region.norm(free.to(region.clean.dtype)).clamp(min=1)
    coarsest = (region.in_radii(region.resolution).flatten(1) * free).amax(1)
    size = length * torch.maximum(even_share, coarsest)
    return spread_over(size, region.clean) * region.radius * free.view_as(region.clean)


def mean_square(region: Ball, moves: Tensor) -> Tensor:
    """Return the mean square, in radii, of the movable values in each of some moves, shaped (inputs, count, ...).

    A value on a bound moves in only half of the probes. Dividing by this counts half of such a value's slope, which
    suits a gradient that is as likely to point out of the bounds as in.
    """
    squares = in_radii(region, moves).square().sum(2)
    return squares / movable(region).sum(1, keepdim=True).clamp(min=1)


def in_radii(region: Ball, moves: Tensor) -> Tensor:
    """Return moves in radii, shaped (inputs, count, values)."""
    return region.in_radii(moves.transpose(0, 1)).transpose(0, 1).flatten(2)
