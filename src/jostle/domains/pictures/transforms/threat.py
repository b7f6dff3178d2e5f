"""The threat of transforms, whose points hold the amounts of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from jostle.arrays import as_tensor, spread_over, work_dtype
from jostle.domains.pictures.transforms.camera import Jpeg
from jostle.domains.pictures.transforms.catalogue import restored_transforms, stored_transforms
from jostle.domains.pictures.transforms.own import OwnTransform
from jostle.domains.pictures.transforms.transform import Filter, Transform
from jostle.domains.pictures.transforms.warps import Warp, warped
from jostle.errors import InputError
from jostle.models.gradients.source import NoGradient
from jostle.spaces import Ball
from jostle.spaces.box import ParameterBox
from jostle.spaces.grid import Grid
from jostle.threats import BallThreat, Threat


@dataclass(frozen=True)
class TransformThreat(Threat):
    """A distance is counted in the first transform's unit."""

    transforms: dict[str, Transform]  # They are in the order in which they are applied.
    canvas: BallThreat  # This holds the pictures' bounds, grid and standardisation, and allows any change.

    kind: ClassVar[str] = "transforms"

    @property
    def name(self) -> str:
        return ",".join(self.transforms)

    @property
    def space(self) -> type[Ball]:
        return ParameterBox

    def clean_points(self, x: Tensor) -> Tensor:
        return torch.zeros(len(x), len(self._ends), device=x.device)

    @cached_property
    def _ends(self) -> Tensor:
        """Each row holds the lowest and the highest value of one number in a point."""
        return torch.tensor([ends for transform in self.transforms.values() for ends in transform.ranges])

    def _amounts(self, points: Tensor) -> Sequence[Tensor]:
        return torch.split(points, [len(transform.ranges) for transform in self.transforms.values()], 1)

    def around(self, clean: Tensor, index: Tensor, radii: Tensor | None = None) -> Ball:
        low, high = self._ends.to(clean).T[:, None].expand(2, *clean.shape)
        if radii is not None:
            share = (radii / self.largest_radius(())).to(clean).clamp(max=1)[:, None]
            low, high = share * low, share * high
        densities = [one.step and 1 / one.step for one in self.transforms.values() for _ in one.ranges]
        grid = Grid(clean.new_zeros(1, 1), clean.new_tensor([densities])) if any(densities) else None
        if grid is not None:
            low, high = grid.snap(low, 1), grid.snap(high, -1)
        radius = torch.maximum(low.abs(), high.abs())
        return ParameterBox(
            clean=clean, radius=radius, low=low, high=high, floor=low, ceiling=high, grid=grid, dtype=clean.dtype
        )

    def distance(self, points: Tensor, clean: Tensor, index: Tensor) -> Tensor:
        shares = points.double().abs() / self._ends.abs().amax(1).to(points.device, torch.float64)
        return shares.amax(1) * self.largest_radius(())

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
            if not values.requires_grad:
                raise NoGradient("none passes through the transform")
            return torch.autograd.grad(
                values, points, gradient.to(values) / self.canvas.std.to(values), materialize_grads=True
            )[0]

    def _transformed(self, points: Tensor, clean: Tensor) -> Tensor:
        """Return the transformed pictures in the units of the bounds, before any rounding."""
        values, canvas = clean.to(work_dtype(clean.dtype)), self.canvas
        mean, std, lower, upper = (part.to(values) for part in (canvas.mean, canvas.std, canvas.lower, canvas.upper))
        has_channels_last = clean.ndim == 4 and clean.shape[1] not in (1, 3)
        unit = (values * std + mean - lower) / (upper - lower)
        pictures = unit.movedim(3, 1) if has_channels_last else unit.reshape(len(unit), -1, *unit.shape[-2:])
        pictures = _in_turn(pictures, list(zip(self.transforms.values(), self._amounts(points.to(values)))))
        unit = pictures.movedim(1, 3).contiguous() if has_channels_last else pictures.reshape(unit.shape)
        return unit * (upper - lower) + lower

    def reproduces(self, examples: Tensor, points: Tensor, x: Tensor) -> Tensor:
        """Another machine may round a value to the neighbouring level."""
        if any(isinstance(one, OwnTransform) and one.function is None for one in self.transforms.values()):
            return super().reproduces(examples, points, x)  # A run folder holds no code.
        gap = (self.apply(points, x, torch.arange(len(x))).double() - examples.double()).abs() * self.canvas.std
        rounding = torch.finfo(x.dtype).eps if x.is_floating_point() else 0
        slack = (self.canvas.upper - self.canvas.lower) * (1e-4 + 2 * rounding) + self.canvas.grid_step
        return (gap <= slack).flatten(1).all(1)

    def parameters(self, points: Tensor, clean: Tensor) -> dict[str, Tensor]:
        return {
            name: one.reported(amounts) for (name, one), amounts in zip(self.transforms.items(), self._amounts(points))
        }

    def points_from(self, parameters: Mapping[str, Any], count: int) -> Tensor:
        """Turn amounts in the form of `report.parameters` back into points.

        A transform that is left out does nothing.
        """
        if unknown := [name for name in parameters if name not in self.transforms]:
            raise InputError(f"The candidates have amounts for {unknown[0]}, and the threat has only {self.name}.")
        points = torch.zeros(count, len(self._ends))
        for (name, transform), amounts in zip(self.transforms.items(), self._amounts(points)):
            if name in parameters:
                given = as_tensor(name, parameters[name]).cpu().float()
                if given.shape != transform.reported(amounts).shape:
                    raise InputError(
                        f"The candidates' {name} has shape {tuple(given.shape)}. Give an amount for "
                        f"each of the {count} inputs."
                    )
                amounts.copy_(transform.from_reported(given))
        return points

    def in_words(self, point: Tensor) -> str:
        amounts = zip(self.transforms.values(), self._amounts(point[None]))
        return ", ".join(transform.in_words(amount[0].tolist()) for transform, amount in amounts if amount.any())

    def largest_radius(self, shape: tuple[int, ...]) -> float:
        return next(iter(self.transforms.values())).limit

    def usual_radius(self, clean: Tensor) -> float:
        return next(iter(self.transforms.values())).mild

    @property
    def least_radius(self) -> float:
        return 1e-4 * self.largest_radius(())

    def for_inputs(self, taken: Tensor) -> "TransformThreat":
        return self

    def stored(self) -> tuple[dict[str, Tensor], Any]:
        tensors, canvas = self.canvas.stored()
        return tensors, {"transforms": stored_transforms(self.transforms), "canvas": canvas}

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], settings: Any) -> "TransformThreat":
        return cls(restored_transforms(settings["transforms"]), BallThreat.restored(tensors, settings["canvas"]))

    def differences(self, other: "TransformThreat") -> list[str]:
        return self.canvas.differences(other.canvas) if self.transforms == other.transforms else ["amounts"]


def _in_turn(pictures: Tensor, steps: list[tuple[Transform, Tensor]]) -> Tensor:
    if warps := [(transform, amounts) for transform, amounts in steps if isinstance(transform, Warp)]:
        pictures = warped(pictures, warps)
    for transform, amounts in steps:
        # A gradient is wanted at an amount of 0 too, where it is the way out of the clean picture.
        is_asked = amounts.any(1) | (amounts.requires_grad and not isinstance(transform, OwnTransform | Jpeg))
        if isinstance(transform, Filter) and len(rows := is_asked.nonzero()[:, 0]):
            pictures = pictures.index_copy(0, rows, transform.apply(pictures[rows], amounts[rows]).clamp(0, 1))
    return pictures


def canvas_of(threat: Threat) -> BallThreat:
    """Return the ball that holds the pictures' bounds, grid and standardisation."""
    canvas = threat.canvas if isinstance(threat, TransformThreat) else threat
    assert isinstance(canvas, BallThreat)
    return canvas
