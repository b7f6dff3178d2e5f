"""Step from a floating-point number to its neighbour, in any dtype and on any device."""

import torch
from torch import Tensor

_SMALLEST_FLOAT16 = 2.0**-24


def next_after(values: Tensor, toward: Tensor) -> Tensor:
    """Return `torch.nextafter(values, toward)`, which torch 2.4 lacks for float16 on CUDA."""
    if values.dtype != torch.float16 or toward.dtype != torch.float16:
        return values.nextafter(toward)
    # Floats of one sign are in the same order as their bits, so adding 1 to the bits moves away from zero.
    bits = values.view(torch.int16)
    away_from_zero = (toward > values) == (values > 0)
    stepped = torch.where(away_from_zero, bits + 1, bits - 1).view(torch.float16)
    stepped = torch.where(values == 0, toward.sign() * _SMALLEST_FLOAT16, stepped)
    stepped = torch.where(values == toward, toward, stepped)
    return stepped.masked_fill(values.isnan() | toward.isnan(), torch.nan)
