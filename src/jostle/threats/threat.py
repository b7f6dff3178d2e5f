"""The threat model as an immutable value, checked once against the data it is for."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from jostle.arrays import as_tensor, spread_over, work_dtype
from jostle.errors import InputError, one_of, whole_number
from jostle.threats.l0 import L0Region
from jostle.threats.l1 import L1Region
from jostle.threats.l2 import L2Region
from jostle.threats.linf import LinfRegion
from jostle.threats.neighbours import next_after
from jostle.threats.region import Grid, Region

REGIONS: dict[str, type[Region]] = {region.name: region for region in (LinfRegion, L2Region, L1Region, L0Region)}


@dataclass(frozen=True)
class Threat:
    """Tensors are float64, with the rank of x. eps and the bounds are in the units before standardising."""

    norm: str
    eps: Tensor
    lower: Tensor
    upper: Tensor
    mask: Tensor
    mean: Tensor
    std: Tensor
    density: Tensor  # grid values per unit; 0 where values are continuous
    dtype: torch.dtype

    kind: ClassVar[str] = "ball"
    probes_may_leave: ClassVar[bool] = True  # the ball, though never the bounds

    @staticmethod
    def of(
        shape: tuple[int, ...],
        dtype: torch.dtype,
        eps: Any,
        norm: str = "linf",
        bounds: Any = None,
        mask: Any = None,
        mean: Any = None,
        std: Any = None,
        levels: int | None = None,
    ) -> "Threat":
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
        threat = Threat(
            norm=one_of("norm", norm, REGIONS),
            eps=_aligned("eps", eps, shape),
            lower=lower,
            upper=upper,
            mask=_aligned("mask", 1 if mask is None else mask, shape) != 0,
            mean=per_channel("mean", 0 if mean is None else mean, shape),
            std=per_channel("std", 1 if std is None else std, shape),
            density=density,
            dtype=dtype,
        )
        threat._check_eps(shape)
        return threat

    def _check_eps(self, shape: tuple[int, ...]) -> None:
        if (self.eps < 0).any():
            raise InputError(f"eps is {self.eps.min():g}. It is a radius: pass 0 or more.")
        if not self.mask.any():
            raise InputError("mask is false everywhere, so nothing may change. It is true where a value may change.")
        if not self.eps.numel():
            return
        span, largest = self.upper - self.lower, float(self.eps.max())
        if (self.eps.isinf() & span.isinf()).any():
            raise InputError("eps and the bounds are both infinite. Make one of them finite.")
        if self.norm == "l0":
            return self._check_count(shape)
        if math.isfinite(largest) and (self.eps >= REGIONS[self.norm].diameter(shape[1:], span)).all():
            raise InputError(
                f"eps is {largest:g}, which covers the whole range from {self.lower.min():g} to {self.upper.max():g}. "
                f"Did you mean {largest:g}/255? To allow any change on purpose, pass infinity."
            )
        if largest > 0 and ((self.density > 0) & (self.eps * self.density < 1 - 1e-3)).all():
            hint = f" For uint8 data eps counts grey levels: did you mean {largest * 255:.3g}?"
            raise InputError(
                f"eps is {largest:g}, less than one step of the data's grid ({1 / self.density.max():g}), so nothing "
                f"could change.{hint if self.dtype == torch.uint8 else ' Pass a larger eps.'}"
            )

    def _check_count(self, shape: tuple[int, ...]) -> None:
        counts, pixels = self.eps[self.eps.isfinite()], self.largest(shape[1:])
        if self.eps[0].numel() > 1 or (counts % 1 != 0).any():
            raise InputError(
                "In L0, eps is how many values may change, or for images how many pixels. Pass a whole number, such "
                "as 10, or one for each input."
            )
        if not (self.upper - self.lower).isfinite().all():
            raise InputError("In L0, a value that changes may go anywhere within its bounds. Pass finite bounds=.")
        if len(counts) and counts.min() >= pixels:
            raise InputError(
                f"eps is {counts.min():g}, and in L0 an input has only {pixels:g} values or pixels. Pass fewer. To "
                "allow any change on purpose, pass infinity."
            )

    def largest(self, shape: tuple[int, ...]) -> float:
        """A radius that covers the bounds, for inputs of this shape."""
        return float(REGIONS[self.norm].diameter(shape, self.upper - self.lower).max())

    def check(self, x: Tensor, start: int = 0) -> None:
        """Refuse inputs outside the bounds. `x` holds the inputs from position `start` on."""
        rounding = 0 if self.dtype == torch.uint8 else max(torch.finfo(self.dtype).eps, 1e-6)
        rows = max(1, 2**18 // math.prod(x.shape[1:]))
        for first in range(0, len(x), rows):
            part = x[first : first + rows].double()
            index = start + first + torch.arange(len(part))
            if not part.isfinite().all():
                culprit = index[~part.isfinite().reshape(len(part), -1).all(1).cpu()][0]
                raise InputError(f"x holds NaN or infinity, first in input {culprit}. Fill in or drop those inputs.")
            lower, upper = self._standardised_bounds(index, part.device)
            slack = 2 * rounding * part.abs().clamp(min=1)
            outside = (part < lower - slack) | (part > upper + slack)
            if (outside & self._bounded(index, part.device)).any():
                raise self._out_of_bounds(x)

    def _bounded(self, index: Tensor, device: torch.device) -> Tensor:
        """The values that the bounds apply to."""
        return torch.ones((), dtype=torch.bool, device=device)

    def _out_of_bounds(self, x: Tensor) -> InputError:
        seen = f"x ranges from {x.min():.3g} to {x.max():.3g}"
        bounds = f"bounds ({self.lower.min():g}, {self.upper.max():g})"
        if self.standardised:
            return InputError(f"{seen}, outside {bounds} once mean and std are undone. Check mean, std and bounds.")
        return InputError(
            f"{seen}, outside {bounds}. If it is standardised, pass mean= and std=; otherwise pass bounds=."
        )

    def check_statistics_fit(self, x: Tensor) -> None:
        """Catch raw data that was declared to be standardised: eps would be wrong by a factor of 1/std."""
        lower, upper = float(self.lower.min()), float(self.upper.max())
        if not self.standardised or not math.isfinite(upper - lower):
            return
        darkest = float(((self.lower - self.mean) / self.std).max())
        if not x.numel() or darkest > lower - 0.1 * (upper - lower) or x.min() < lower or x.max() > upper:
            return
        message = (
            f"mean and std say that x is standardised, but it lies within ({lower:g}, {upper:g}) like raw data. "
            "If the model standardises its own inputs, leave them out; otherwise standardise x first."
        )
        if x.numel() >= 100 and x.min() < lower + 0.02 * (upper - lower) and x.max() > upper - 0.1 * (upper - lower):
            raise InputError(message)
        warnings.warn(message, stacklevel=3)

    @property
    def standardised(self) -> bool:
        return bool((self.mean != 0).any() or (self.std != 1).any())

    def _standardised_bounds(self, index: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        mean, std, lower, upper = (rows_of(t, index, device) for t in (self.mean, self.std, self.lower, self.upper))
        return (lower - mean) / std, (upper - mean) / std

    def around(self, x: Tensor, index: Tensor, radii: Tensor | None = None) -> Region:
        """The region around `x`, whose rows are the inputs at `index` in the whole data. `radii` replace eps."""
        if x.ndim == 1:  # attacks may count on each input having an axis
            columns = {name: value[:, None] for name, value in vars(self).items() if isinstance(value, Tensor)}
            return replace(self, **columns).around(x[:, None], index, radii)  # type: ignore[arg-type]
        work = work_dtype(self.dtype)
        stored = work if self.dtype == torch.uint8 else self.dtype
        eps, std, mask, density = (rows_of(t, index, x.device) for t in (self.eps, self.std, self.mask, self.density))
        lower, upper = self._standardised_bounds(index, x.device)
        eps, widest = eps if radii is None else self._eps_at(radii, eps), 1.01 * (upper - lower)
        if self.norm == "l0":
            radius = widest * (mask & (eps > 0))
        else:
            radius = torch.where(eps.isinf(), REGIONS[self.norm].diameter(x.shape[1:], widest), eps / std) * mask
        radius, floor, ceiling = _at_most(radius, stored), -_at_most(-lower, stored), _at_most(upper, stored)

        clean = x.to(stored)
        nearest, farthest = _shifted(clean, -radius), _shifted(clean, radius)
        low, high = (limit.clamp(nearest, farthest).to(work) for limit in (floor, ceiling))
        clean, radius, floor, ceiling = (t.to(work) for t in (clean, radius, floor, ceiling))

        grid = None
        if (self.density > 0).any():
            grid = Grid(torch.where(lower.isfinite(), lower, 0).to(work), (density * std).to(work))
            low, high = (
                grid.snap(t, side).clamp(floor, ceiling).to(stored).to(work) for t, side in ((low, 1), (high, -1))
            )
            stuck = (low > high) | (radius == 0)
            low, high = torch.where(stuck, clean, low), torch.where(stuck, clean, high)
        if not self.probes_may_leave:
            floor, ceiling = low, high
        elif (self.eps == 0).any() or not self.mask.all():
            floor, ceiling = torch.where(radius > 0, floor, clean), torch.where(radius > 0, ceiling, clean)
        parts = clean, radius, low, high, floor, ceiling, grid, self.dtype, self.probes_may_leave
        if self.norm == "l0":
            return L0Region(*parts, count=eps.flatten().clamp(max=self.largest(x.shape[1:])).expand(len(x)).to(work))
        return REGIONS[self.norm](*parts)

    def _eps_at(self, radii: Tensor, eps: Tensor) -> Tensor:
        return spread_over(radii, eps).double() * (eps > 0)

    def distance(self, points: Tensor, x: Tensor, index: Tensor) -> Tensor:
        """In the units of eps."""
        offset = (points.double() - x.double()) * rows_of(self.std, index, x.device)
        return REGIONS[self.norm].norm(offset if x.ndim > 1 else offset[:, None])


def rows_of(values: Tensor, index: Tensor, device: torch.device) -> Tensor:
    return (values if len(values) == 1 else values[index.cpu()]).to(device)


def _at_most(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Round down to `dtype`."""
    rounded = values.to(dtype)
    return torch.where(rounded > values, next_after(rounded, torch.full_like(rounded, -math.inf)), rounded)


def _shifted(clean: Tensor, offset: Tensor) -> Tensor:
    """clean + offset, stepped back wherever rounding carried it past the offset."""
    moved = clean + offset
    too_far = moved.to(torch.float64, copy=True).sub_(clean).abs_() > offset.abs()
    return torch.where(too_far, next_after(moved, clean), moved)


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
    """A statistic aligned with x. A flat list runs along axis 1 if it fits there, else along the last axis."""
    values = as_tensor(name, value if isinstance(value, Tensor) else np.asarray(value))
    if values.ndim == 1 and len(shape) > 1 and len(values) == shape[1]:
        values = values.reshape(-1, *[1] * (len(shape) - 2))
    values = _aligned(name, values, shape)
    if not values.isfinite().all() or (name == "std" and (values <= 0).any()):
        raise InputError(f"{name} is {value}. mean must be finite, and std finite and above 0.")
    return values
