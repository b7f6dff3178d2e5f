"""The threat of a norm ball: each input may move by up to eps, within the bounds and the mask."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from jostle.arrays import spread_over, work_dtype
from jostle.errors import InputError
from jostle.spaces import NORMS, Ball
from jostle.spaces.grid import GRID_SLACK, Grid
from jostle.spaces.rounding import rounded_down, shifted
from jostle.threats.threat import Threat

_LIMITS = {
    "eps": "eps",
    "lower": "bounds",
    "upper": "bounds",
    "density": "grid",
    "mean": "mean and std",
    "std": "mean and std",
}
_Ball = TypeVar("_Ball", bound="BallThreat")


@dataclass(frozen=True)
class BallThreat(Threat):
    """The tensors are float64, with the rank of x. eps and the bounds are in the units before standardising."""

    norm: str
    eps: Tensor
    lower: Tensor
    upper: Tensor
    mask: Tensor
    mean: Tensor
    std: Tensor
    density: Tensor  # A unit holds so many grid values. It is 0 where values are continuous.
    dtype: torch.dtype

    kind: ClassVar[str] = "ball"

    @property
    def name(self) -> str:
        return self.norm

    @property
    def space(self) -> type[Ball]:
        return NORMS[self.norm]

    @property
    def standardised(self) -> bool:
        return bool((self.mean != 0).any() or (self.std != 1).any())

    @property
    def movable(self) -> Tensor:
        return self.mask & (self.eps > 0) & (self.lower < self.upper)

    @property
    def grid_step(self) -> float:
        """This is the finest step of the data's grid, or 0 if there is none."""
        return 1 / float(self.density.max()) if self.density.any() else 0.0

    def around(self, clean: Tensor, index: Tensor, radii: Tensor | None = None) -> Ball:
        if clean.ndim == 1:  # Attacks may count on each input having an axis.
            columns: dict[str, Any] = {name: value[:, None] for name, value in self._tensors().items()}
            return replace(self, **columns).around(clean[:, None], index, radii)
        eps = rows_of(self.eps, index, clean.device)
        return self._ball(clean, index, eps if radii is None else self._eps_at(radii, eps))

    def _eps_at(self, radii: Tensor, eps: Tensor) -> Tensor:
        return spread_over(radii, eps).double() * (eps > 0)

    def _ball(self, x: Tensor, index: Tensor, eps: Tensor) -> Ball:
        std, mask = (rows_of(values, index, x.device) for values in (self.std, self.mask))
        whole_range = self.space.diameter(x.shape[1:], self._past_the_bounds(index, x.device))
        return self.space(**self._limits(x, index, torch.where(eps.isinf(), whole_range, eps / std) * mask))

    def _past_the_bounds(self, index: Tensor, device: torch.device) -> Tensor:
        """Return a change that takes each value from any place to either of its bounds."""
        lower, upper = self._standardised_bounds(index, device)
        return 1.01 * (upper - lower)

    def _limits(self, x: Tensor, index: Tensor, radius: Tensor) -> dict[str, Any]:
        """Return the fields of a ball, rounded inward so that every point of it fits the dtype and the grid."""
        work = work_dtype(self.dtype)
        stored = work if self.dtype == torch.uint8 else self.dtype
        lower, upper = self._standardised_bounds(index, x.device)
        radius, floor, ceiling = (
            rounded_down(radius, stored),
            -rounded_down(-lower, stored),
            rounded_down(upper, stored),
        )

        clean = x.to(stored)
        nearest, farthest = shifted(clean, -radius), shifted(clean, radius)
        low, high = (limit.clamp(nearest, farthest).to(work) for limit in (floor, ceiling))
        clean, radius, floor, ceiling = (values.to(work) for values in (clean, radius, floor, ceiling))

        grid = None
        if (self.density > 0).any():
            density = rows_of(self.density, index, x.device) * rows_of(self.std, index, x.device)
            grid = Grid(torch.where(lower.isfinite(), lower, 0).to(work), density.to(work))
            low = grid.snap(low, 1).clamp(floor, ceiling).to(stored).to(work)
            high = grid.snap(high, -1).clamp(floor, ceiling).to(stored).to(work)
            stuck = (low > high) | (radius == 0)
            low, high = torch.where(stuck, clean, low), torch.where(stuck, clean, high)
        if (self.eps == 0).any() or not self.mask.all():
            floor, ceiling = torch.where(radius > 0, floor, clean), torch.where(radius > 0, ceiling, clean)
        ends = {"low": low, "high": high, "floor": floor, "ceiling": ceiling}
        return ends | {"clean": clean, "radius": radius, "grid": grid, "dtype": self.dtype}

    def _standardised_bounds(self, index: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        mean, std, lower, upper = (rows_of(t, index, device) for t in (self.mean, self.std, self.lower, self.upper))
        return (lower - mean) / std, (upper - mean) / std

    def distance(self, points: Tensor, clean: Tensor, index: Tensor) -> Tensor:
        offset = (points.double() - clean.double()) * rows_of(self.std, index, clean.device)
        return self.space.norm(offset if clean.ndim > 1 else offset[:, None])

    def require_valid(self, x: Tensor, start: int = 0) -> None:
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
        """Return the values that the bounds apply to."""
        return torch.ones((), dtype=torch.bool, device=device)

    def _out_of_bounds(self, x: Tensor) -> InputError:
        seen = f"x ranges from {x.min():.3g} to {x.max():.3g}"
        bounds = f"bounds ({self.lower.min():g}, {self.upper.max():g})"
        if self.standardised:
            return InputError(f"{seen}, outside {bounds} once mean and std are undone. Check mean, std and bounds.")
        return InputError(
            f"{seen}, outside {bounds}. If it is standardised, pass mean= and std=; otherwise pass bounds=."
        )

    def for_probes(self) -> Threat:
        return BallThreat(norm="l2", dtype=self.dtype, **self._tensors()) if self.space.sparse else self

    def proved_distance(self, index: Tensor) -> Tensor:
        return rows_of(self.eps, index, index.device)[:, None].flatten(1).amin(1).expand(len(index))

    def largest_radius(self, shape: tuple[int, ...]) -> float:
        return float(self.space.diameter(shape, self.upper - self.lower).max())

    def usual_radius(self, clean: Tensor) -> float:
        """The radius follows the range of these inputs, since the bounds may be far wider."""
        bounds = float((self.upper - self.lower).max())
        seen = (float(clean.max()) - float(clean.min())) * float(self.std.max())
        return self.space.usual_radius(clean.shape[1:].numel(), min(bounds, seen) or min(bounds, 1), self.grid_step)

    def nearest_possible(self, safe: Tensor) -> Tensor:
        return super().nearest_possible(safe).clamp(min=(1 + GRID_SLACK) * self.grid_step)

    def for_inputs(self: _Ball, taken: Tensor) -> _Ball:
        rows: dict[str, Any] = {name: values[taken] for name, values in self._tensors().items() if len(values) > 1}
        return replace(self, **rows)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def stored(self) -> tuple[dict[str, Tensor], Any]:
        return self._tensors(), {"norm": self.norm, "dtype": str(self.dtype).removeprefix("torch.")}

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], settings: Any) -> "BallThreat":
        return cls(norm=settings["norm"], dtype=getattr(torch, settings["dtype"]), **tensors)

    def differences(self: _Ball, other: _Ball) -> list[str]:
        """The limits of a value that cannot move play no part."""
        movable = self.mask & (self.eps > 0)
        unlike = [] if _agree(self.mask, other.mask, torch.tensor(True)) else ["fixed values"]
        for attribute, name in _LIMITS.items():
            if not _agree(getattr(self, attribute), getattr(other, attribute), self.mask if name == "eps" else movable):
                unlike.append(name)
        return unlike

    def allows_the_same(self: _Ball, other: _Ball, x: Tensor, index: Tensor) -> bool:
        old, new = self.around(x, index), other.around(x, index)
        movable = old.low < old.high
        pairs = [(old.low, new.low), (old.high, new.high)]
        pairs += [(old.resolution * movable, new.resolution * movable), (old.radius * movable, new.radius * movable)]
        return self.dtype == other.dtype and all(torch.equal(*pair) for pair in pairs)


def rows_of(values: Tensor, index: Tensor, device: torch.device) -> Tensor:
    return (values if len(values) == 1 else values[index.cpu()]).to(device)


def _agree(old: Tensor, new: Tensor, where: Tensor) -> bool:
    try:
        return bool((torch.isclose(old.double(), new.double(), rtol=1e-6, atol=0) | ~where).all())
    except RuntimeError:  # The shapes do not broadcast.
        return False
