"""Build the threat of a ball from the public keywords, and refuse those that do not fit the data."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.arrays import as_tensor
from jostle.errors import InputError, one_of, whole_number
from jostle.spaces import NORMS
from jostle.spaces.l0 import L0Ball
from jostle.threats.ball import BallThreat
from jostle.threats.count import CountThreat


def ball_threat(
    shape: tuple[int, ...],
    dtype: torch.dtype,
    eps: Any,
    norm: str = "linf",
    bounds: Any = None,
    mask: Any = None,
    mean: Any = None,
    std: Any = None,
    levels: int | None = None,
) -> BallThreat:
    """Build a threat for data of this shape and dtype from the public keywords."""
    whole = dtype == torch.uint8
    try:
        lower, upper = (0, 255 if whole else 1) if bounds is None else bounds
    except (TypeError, ValueError):
        raise InputError(f"bounds is {bounds!r}. Pass a pair: bounds=(lowest, highest).") from None
    lower, upper = _aligned("bounds", lower, shape), _aligned("bounds", upper, shape)
    if whole:
        lower, upper = lower.clamp(min=0).ceil(), upper.clamp(max=255).floor()
    if (lower > upper).any() or (lower == upper).all():
        raise InputError("bounds leave no room: the lowest value is not below the highest. Pass (lowest, highest).")
    if (mean is None) != (std is None) or (whole and mean is not None):
        raise InputError("mean and std describe float data that is already standardised. Pass both, or neither.")
    density = _aligned("levels", float(whole), shape)
    if levels is not None and not whole:
        if not (upper - lower).isfinite().all():
            raise InputError("levels divides the range between the bounds. Pass finite bounds=.")
        density = ((whole_number("levels", levels, 2) - 1) / (upper - lower)).nan_to_num(posinf=0)
    norm = one_of("norm", norm, NORMS)
    threat = (CountThreat if NORMS[norm] is L0Ball else BallThreat)(
        norm=norm,
        eps=_aligned("eps", eps, shape),
        lower=lower,
        upper=upper,
        mask=_aligned("mask", 1 if mask is None else mask, shape) != 0,
        mean=per_channel("mean", 0 if mean is None else mean, shape),
        std=per_channel("std", 1 if std is None else std, shape),
        density=density,
        dtype=dtype,
    )
    _require_fitting_eps(threat, shape)
    return threat


def _require_fitting_eps(threat: BallThreat, shape: tuple[int, ...]) -> None:
    if (threat.eps < 0).any():
        raise InputError(f"eps is {threat.eps.min():g}. It is a radius: pass 0 or more.")
    if not threat.mask.any():
        raise InputError("mask is false everywhere, so nothing may change. It is true where a value may change.")
    if not threat.eps.numel():
        return
    span, largest = threat.upper - threat.lower, float(threat.eps.max())
    if (threat.eps.isinf() & span.isinf()).any():
        raise InputError("eps and the bounds are both infinite. Make one of them finite.")
    if isinstance(threat, CountThreat):
        return _require_fitting_count(threat, shape)
    if math.isfinite(largest) and (threat.eps >= threat.space.diameter(shape[1:], span)).all():
        raise InputError(
            f"eps is {largest:g}, which covers the whole range from {threat.lower.min():g} to {threat.upper.max():g}. "
            f"Did you mean {largest:g}/255? To allow any change on purpose, pass infinity."
        )
    if largest > 0 and ((threat.density > 0) & (threat.eps * threat.density < 1 - 1e-3)).all():
        hint = f" For uint8 data eps counts grey levels: did you mean {largest * 255:.3g}?"
        raise InputError(
            f"eps is {largest:g}, less than one step of the data's grid ({1 / threat.density.max():g}), so nothing "
            f"could change.{hint if threat.dtype == torch.uint8 else ' Pass a larger eps.'}"
        )


def _require_fitting_count(threat: BallThreat, shape: tuple[int, ...]) -> None:
    counts, pixels = threat.eps[threat.eps.isfinite()], threat.largest_radius(shape[1:])
    if threat.eps[0].numel() > 1 or (counts % 1 != 0).any():
        raise InputError(
            "In L0, eps is how many values may change, or for images how many pixels. Pass a whole number, such "
            "as 10, or one for each input."
        )
    if not (threat.upper - threat.lower).isfinite().all():
        raise InputError("In L0, a value that changes may go anywhere within its bounds. Pass finite bounds=.")
    if len(counts) and counts.min() >= pixels:
        raise InputError(
            f"eps is {counts.min():g}, and in L0 an input has only {pixels:g} values or pixels. Pass fewer. To "
            "allow any change on purpose, pass infinity."
        )


def require_fitting_statistics(threat: BallThreat, x: Tensor) -> None:
    """Catch raw data that was declared to be standardised: eps would be wrong by a factor of 1/std."""
    lower, upper = float(threat.lower.min()), float(threat.upper.max())
    if not threat.standardised or not math.isfinite(upper - lower):
        return
    darkest = float(((threat.lower - threat.mean) / threat.std).max())
    if not x.numel() or darkest > lower - 0.1 * (upper - lower) or x.min() < lower or x.max() > upper:
        return
    message = (
        f"mean and std say that x is standardised, but it lies within ({lower:g}, {upper:g}) like raw data. "
        "If the model standardises its own inputs, leave them out; otherwise standardise x first."
    )
    if x.numel() >= 100 and x.min() < lower + 0.02 * (upper - lower) and x.max() > upper - 0.1 * (upper - lower):
        raise InputError(message)
    warnings.warn(message, stacklevel=3)


def _aligned(name: str, value: Any, shape: tuple[int, ...]) -> Tensor:
    values = as_tensor(name, value).to("cpu", torch.float64, copy=True)
    if values.isnan().any():
        raise InputError(f"{name} holds NaN. Pass numbers.")
    if values.ndim > len(shape) or any(have not in (1, need) for have, need in zip(values.shape[::-1], shape[::-1])):
        raise InputError(
            f"{name} has shape {tuple(values.shape)}, which does not broadcast against x, {tuple(shape)}. "
            f"For one value per input, use the shape {(shape[0], *[1] * (len(shape) - 1))}."
        )
    return values.reshape(*[1] * (len(shape) - values.ndim), *values.shape)


def per_channel(name: str, value: Any, shape: tuple[int, ...]) -> Tensor:
    """Return a statistic aligned with x. A flat list runs along axis 1 if it fits there, and else along the last."""
    values = as_tensor(name, value if isinstance(value, Tensor) else np.asarray(value))
    if values.ndim == 1 and len(shape) > 1 and len(values) == shape[1]:
        values = values.reshape(-1, *[1] * (len(shape) - 2))
    values = _aligned(name, values, shape)
    if not values.isfinite().all() or (name == "std" and (values <= 0).any()):
        raise InputError(f"{name} is {value}. mean must be finite, and std finite and above 0.")
    return values


def require_growing(threats: Sequence[BallThreat]) -> None:
    if any((small.eps > large.eps).any() for small, large in pairwise(threats)):
        raise InputError("Each of the radii must be at least as large as the one before it, in every value.")
