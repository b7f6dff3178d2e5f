"""The threat of transforms: a point holds one amount for each."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from jostle.arrays import spread_over, work_dtype
from jostle.domains.pictures.transforms import TRANSFORMS
from jostle.spaces import Ball
from jostle.spaces.box import ParameterBox
from jostle.threats import BallThreat, Threat


@dataclass(frozen=True)
class TransformThreat(Threat):
    """Each transform may go either way, up to its limit. A distance is counted in the first transform's unit."""

    limits: dict[str, float]  # They are by the transforms' names, in the order in which those are applied.
    canvas: BallThreat  # This holds the pictures' bounds, grid and standardisation, and allows any change.

    kind: ClassVar[str] = "transforms"

    @property
    def name(self) -> str:
        return ",".join(self.limits)

    @property
    def space(self) -> type[Ball]:
        return ParameterBox

    def clean_points(self, x: Tensor) -> Tensor:
        return torch.zeros(len(x), len(self.limits), device=x.device)

    def around(self, clean: Tensor, index: Tensor, radii: Tensor | None = None) -> Ball:
        radius = clean.new_tensor(list(self.limits.values())).expand_as(clean)
        if radii is not None:
            radius = radius * (radii / self.largest_radius(())).to(radius).clamp(max=1)[:, None]
        ends = {"low": -radius, "high": radius, "floor": -radius, "ceiling": radius}
        return ParameterBox(clean=clean, radius=radius, grid=None, dtype=clean.dtype, **ends)

    def distance(self, points: Tensor, clean: Tensor, index: Tensor) -> Tensor:
        shares = points.double().abs() / points.new_tensor(list(self.limits.values())).double()
        return shares.nan_to_num(0).amax(1) * self.largest_radius(())

    def require_valid(self, x: Tensor, start: int = 0) -> None:
        self.canvas.require_valid(x, start)

    def apply(self, points: Tensor, x: Tensor, rows: Tensor) -> Tensor:
        """The result lies on the data's grid, so that an example survives being saved."""
        clean = x[rows]
        values = self._transformed(points, clean)
        if self.canvas.grid_step:
            lower, density = (part.to(values) for part in (self.canvas.lower, self.canvas.density))
            values = ((values - lower) * density).round() / density + lower
        standardised = ((values - self.canvas.mean.to(values)) / self.canvas.std.to(values)).to(x.dtype)
        return torch.where(spread_over(points.any(1), clean), standardised, clean)

    def pull_back(self, gradient: Tensor, points: Tensor, x: Tensor, rows: Tensor) -> Tensor:
        with torch.enable_grad():
            points = points.detach().requires_grad_()
            values = self._transformed(points, x[rows])
            return torch.autograd.grad(values, points, gradient.to(values) / self.canvas.std.to(values))[0]

    def _transformed(self, points: Tensor, clean: Tensor) -> Tensor:
        """Return the transformed pictures in the units of the bounds, before any rounding."""
        values, canvas = clean.to(work_dtype(clean.dtype)), self.canvas
        mean, std, lower, upper = (part.to(values) for part in (canvas.mean, canvas.std, canvas.lower, canvas.upper))
        has_channels_last = clean.ndim == 4 and clean.shape[1] not in (1, 3)
        unit = (values * std + mean - lower) / (upper - lower)
        pictures = unit.movedim(3, 1) if has_channels_last else unit.view(len(unit), -1, *unit.shape[-2:])
        for name, amounts in zip(self.limits, points.to(values).unbind(1)):
            pictures = TRANSFORMS[name].apply(pictures, amounts).clamp(0, 1)
        unit = pictures.movedim(1, 3).contiguous() if has_channels_last else pictures.view_as(unit)
        return unit * (upper - lower) + lower

    def reproduces(self, examples: Tensor, points: Tensor, x: Tensor) -> Tensor:
        """Another machine may round a value to the neighbouring level."""
        gap = (self.apply(points, x, torch.arange(len(x))).double() - examples.double()).abs() * self.canvas.std
        rounding = torch.finfo(x.dtype).eps if x.is_floating_point() else 0
        slack = (self.canvas.upper - self.canvas.lower) * (1e-4 + 2 * rounding) + self.canvas.grid_step
        return (gap <= slack).flatten(1).all(1)

    def parameters(self, points: Tensor, clean: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.limits, points.unbind(1)))

    def in_words(self, point: Tensor) -> str:
        amounts = zip(self.limits, point.tolist())
        return ", ".join(TRANSFORMS[name].in_words(amount) for name, amount in amounts if amount)

    def largest_radius(self, shape: tuple[int, ...]) -> float:
        return next(iter(self.limits.values()))

    def usual_radius(self, clean: Tensor) -> float:
        return TRANSFORMS[next(iter(self.limits))].usual

    @property
    def least_radius(self) -> float:
        return 1e-4 * self.largest_radius(())

    def for_inputs(self, taken: Tensor) -> "TransformThreat":
        return self

    def stored(self) -> tuple[dict[str, Tensor], Any]:
        tensors, canvas = self.canvas.stored()
        return tensors, {"limits": self.limits, "canvas": canvas}

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], settings: Any) -> "TransformThreat":
        return cls(settings["limits"], BallThreat.restored(tensors, settings["canvas"]))

    def differences(self, other: "TransformThreat") -> list[str]:
        return self.canvas.differences(other.canvas) if self.limits == other.limits else ["amounts"]


def canvas_of(threat: Threat) -> BallThreat:
    """Return the ball that holds the pictures' bounds, grid and standardisation."""
    canvas = threat.canvas if isinstance(threat, TransformThreat) else threat
    assert isinstance(canvas, BallThreat)
    return canvas
