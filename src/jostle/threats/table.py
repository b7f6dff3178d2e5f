"""Limits on each column of a table, and constraints between them. Every query passes through here."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from jostle.threats.constraints import Constraints, Room
from jostle.threats.linf import LinfRegion
from jostle.threats.region import Region
from jostle.threats.repair import repaired
from jostle.threats.terms import Array
from jostle.threats.threat import Threat, rows_of

LEAST_SHARE = 1e-6  # of the range, that a search with no radius tells from none


@dataclass(frozen=True)
class TableRegion(LinfRegion):
    """The part of a box that the constraints allow. A computed column has no room in the box: it follows the others."""

    present: Tensor  # false for an empty cell
    constraints: Constraints

    @cached_property
    def room(self) -> Room:
        whole = (self.grid.density > 0).numpy() if self.grid else False
        clean, low, high = map(self.cells, (self.clean, self.low, self.high))
        return Room(clean, low, high, np.broadcast_to(whole, self.clean.shape))

    def cells(self, points: Tensor) -> Array:
        """As the constraints take them."""
        return np.where(self.present.numpy(), points.detach().numpy(), np.nan)

    def points(self, cells: Array) -> Tensor:
        return torch.where(self.present, torch.from_numpy(cells), self.clean)

    def project(self, points: Tensor) -> Tensor:
        return self.allowed_near(points[:, None])[:, 0] if self.constraints else super().project(points)

    def pull_in(self, points: Tensor) -> Tensor:
        return self.project(points) if self.constraints else super().pull_in(points)

    def limit_probes_(self, probes: Tensor) -> Tensor:
        return self.allowed_near(probes) if self.constraints else super().limit_probes_(probes)

    def allowed_near(self, points: Tensor, worth: Tensor | None = None, pliancy: Tensor | None = None) -> Tensor:
        """All are shaped (inputs, count, columns). `repaired` says what the last two mean."""
        clean, present = self.clean[:, None], self.present[:, None]
        points = torch.where(points.isnan(), clean, points.detach())
        if worth is None:
            worth = (points - clean).abs() / self.radius.clamp(min=1e-300)[:, None]
        boxed = self.representable(points).clamp(self.low[:, None], self.high[:, None])
        cells = repaired(
            self.constraints,
            self.room[np.arange(len(points)).repeat(points.shape[1])],
            cells=torch.where(present, boxed, torch.nan).flatten(0, 1).numpy(),
            worth=worth.flatten(0, 1).numpy(),
            pliancy=None if pliancy is None else pliancy.flatten(0, 1).numpy(),
        )
        return torch.where(present, torch.from_numpy(cells).view_as(boxed), clean)

    def contains(self, points: Tensor) -> Tensor:
        if not self.constraints:
            return super().contains(points)
        computed = torch.from_numpy(self.constraints.units(points.shape[1]) < 0)
        in_the_box = super().contains(torch.where(computed & self.present, self.clean, points))
        obeys = torch.from_numpy(self.constraints.allow(self.room, self.cells(points))) & ~points.isnan().any(1)
        return in_the_box & (obeys | (points == self.clean).all(1))

    def hull(self) -> tuple[Tensor, Tensor]:
        return self.enclosing_box().hull() if self.constraints else super().hull()

    def breaks_constraints(self) -> Tensor:
        """Whether each clean row does."""
        return torch.from_numpy(~self.constraints.allow(self.room, self.room.clean))

    def enclosing_box(self) -> "TableRegion":
        """It holds every allowed row, with all that the computed columns may come to."""
        clean, low, high = self.room.clean, self.room.low.copy(), self.room.high.copy()
        for formula in self.constraints.formulas:
            column, read = formula.column, formula.term.columns
            least, most = (end.clip(*formula.bounds) for end in formula.term.span(low, high))
            least, most = (np.floor(least), np.ceil(most)) if formula.whole else (least, most)
            moves = (low[:, read] < high[:, read]).any(1) & ~np.isnan(clean[:, read]).any(1)
            low[moves, column] = np.minimum(least, clean[:, column])[moves]
            high[moves, column] = np.maximum(most, clean[:, column])[moves]
        return replace(self, low=self.points(low), high=self.points(high), constraints=Constraints())


@dataclass(frozen=True)
class TableThreat(Threat):
    """A box, with a radius for each column. No query leaves it, since a model may refuse a row that cannot be."""

    constraints: Constraints = field(default_factory=Constraints)
    scaled: Tensor | None = None  # with no radius: the columns whose eps is their range, of which a share is sought

    kind: ClassVar[str] = "table"
    probes_may_leave: ClassVar[bool] = False

    def _bounded(self, index: Tensor, device: torch.device) -> Tensor:
        """Empty cells are masked, and their stand-ins have no bounds."""
        return rows_of(self.mask, index, device)

    def around(self, x: Tensor, index: Tensor, radii: Tensor | None = None) -> TableRegion:
        box, present = super().around(x, index, radii), rows_of(self.mask, index, x.device).expand_as(x)
        parts = {part.name: getattr(box, part.name) for part in fields(box)}
        for group in map(list, self.constraints.one_hot):
            stuck = ~present[:, group].all(1, keepdim=True)
            for end in (box.low, box.high):
                end[:, group] = torch.where(stuck, box.clean[:, group], end[:, group])
        return TableRegion(**parts, present=present, constraints=self.constraints)

    def largest(self, shape: tuple[int, ...]) -> float:
        return 1.0

    def distance(self, points: Tensor, x: Tensor, index: Tensor) -> Tensor:
        """With no radius, the least share that allows the row. Any share allows a category, or one whole step."""
        if self.scaled is None:
            return super().distance(points, x, index)
        moves = (points - x).abs()
        moves = torch.where(self.density > 0, moves - 1 + LEAST_SHARE, moves)
        shares = torch.where(self.scaled, moves / self.eps, 0).amax(1)
        return shares.clamp(min=LEAST_SHARE) * (points != x).any(1)

    def _eps_at(self, radii: Tensor, eps: Tensor) -> Tensor:
        assert self.scaled is not None
        moves = radii[:, None] * eps
        moves = torch.where(self.density > 0, moves.round(decimals=9).ceil().clamp(min=1), moves)
        return torch.where(self.scaled, moves, eps)


def constraints_of(allowed: Threat | Region) -> Constraints | None:
    """Those of a table that has any."""
    return allowed.constraints or None if isinstance(allowed, TableThreat | TableRegion) else None
