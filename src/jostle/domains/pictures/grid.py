"""Whether a search keeps to the grid of 8-bit data, and how many levels that grid has."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import as_tensor
from jostle.domains.arrays.problem import OFF
from jostle.domains.pictures.files import as_picture
from jostle.errors import InputError
from jostle.models.card import Card
from jostle.spaces import NORMS
from jostle.spaces.l0 import L0Ball
from jostle.spec.keywords import ThreatOptions


def leaves_the_grid(asked: ThreatOptions, card: Card, example: Tensor, eight_bits: bool) -> bool:
    """Return true if 8-bit data is to be searched between its levels, as far as the model takes floats.

    With no eps that is the default for pictures, since most models fall well within one grey level.
    """
    if asked.levels == OFF and card.takes_bytes:
        raise InputError("levels is 'off', but the model takes only 8-bit values. Leave levels out.")
    if not len(example):
        return False
    if asked.levels == OFF:
        return eight_bits
    if not eight_bits or card.takes_bytes or asked.levels is not None or asked.radii[0] is not None:
        return False
    if asked.keeps_dtype and example.dtype == torch.uint8:
        return False
    # L0 counts pixels, whatever their change, so the grid hides nothing from it.
    return not _counts_pixels(asked) and as_picture(example[0]) is not None


def data_levels(bounds: Any, byte_scale: bool) -> int:
    """Return how many levels of 8-bit data, given as floats, lie within the bounds."""
    if not isinstance(bounds, Sequence) or len(bounds) != 2:
        return 256
    ends = [as_tensor("bounds", end).double() * (1 if byte_scale else 255) for end in bounds]
    whole = all(end.unique().numel() == 1 and (end - end.round()).abs().max() < 1e-3 for end in ends)
    if not whole or ends[0].min() < 0 or ends[1].max() > 255:
        raise InputError(
            "8-bit data reaches the model on a scale of 0 to 1, or of 0 to 255, and bounds must be grey levels on "
            "one of those. For a model that takes another range, pass mean and std: 0.5 and 0.5 for -1 to 1."
        )
    return round(float(ends[1].max() - ends[0].min())) + 1


def searched_levels(asked: ThreatOptions, dtype: torch.dtype, own: int | None) -> int | None:
    """Return the size of the grid to search. `own` is that of the data, if it has 8 bits and is given as floats."""
    levels = None if isinstance(asked.levels, str) else asked.levels
    if dtype == torch.uint8 and levels not in (None, 256):
        raise InputError("uint8 data is searched on its own grid. Leave levels out, or pass the data as floats.")
    if own is None:
        return levels
    if levels is not None and (levels < 2 or (own - 1) % (levels - 1)):
        raise InputError(f"levels is {levels}, and these values are not among the data's own {own}.")
    return levels or own


def within_bytes(bounds: Any) -> Any:
    """Return the bounds that uint8 data has, for the same data as floats."""
    if bounds is None:
        return 0, 255
    if not isinstance(bounds, Sequence) or len(bounds) != 2:
        return bounds
    lower, upper = (as_tensor("bounds", end).double().clamp(0, 255) for end in bounds)
    return lower.ceil(), upper.floor()


def grid_note(asked: ThreatOptions, card: Card, off_the_grid: bool) -> str:
    if off_the_grid and asked.levels is None:
        return (
            "The model takes floats, so the search went between the data's grey levels. For examples that are 8-bit "
            "pictures as they stand, pass --levels 256 (levels=256)."
        )
    if card.takes_bytes and asked.radii[0] is None and not _counts_pixels(asked):
        return "The model takes only 8-bit values, so the search stopped at one grey level."
    return ""


def _counts_pixels(asked: ThreatOptions) -> bool:
    return NORMS.get(str(asked.norm).lower()) is L0Ball
