"""Round in a known direction, so that a point never lies past its limit by a last digit."""

import math

import torch
from torch import Tensor

_SMALLEST_FLOAT16 = 2.0**-24
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # These are by their size in bytes.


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


def rounded_down(values: Tensor, dtype: torch.dtype) -> Tensor:
    rounded = values.to(dtype)
    return torch.where(rounded > values, next_after(rounded, torch.full_like(rounded, -math.inf)), rounded)


def shifted(clean: Tensor, offset: Tensor) -> Tensor:
    """Return `clean + offset`, stepped back wherever rounding carried it past the offset."""
    moved = clean + offset
    too_far = moved.to(torch.float64, copy=True).sub_(clean).abs_() > offset.abs()
    # Choosing by arithmetic on the bits is exact, and far faster than `torch.where` on a CPU.
    bits, stepped = (values.view(_INTEGERS[moved.element_size()]) for values in (moved, next_after(moved, clean)))
    return bits.add_((stepped - bits).mul_(too_far)).view(moved.dtype)
