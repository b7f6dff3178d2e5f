"""This space holds the rows that a table's limits and constraints allow. Every query passes through it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from jostle.domains.tables.rules.constraints import Constraints, Room
from jostle.domains.tables.rules.program import TableProgram
from jostle.domains.tables.rules.repair import repaired
from jostle.domains.tables.rules.terms import Array
from jostle.proofs.estimators.constrained import ConstrainedBox


@dataclass(frozen=True, kw_only=True)
class TableBox(ConstrainedBox):
    """This is the part of a box that the constraints allow. A computed column has no room, and follows the others."""

    present: Tensor  # It is false for an empty cell.
    constraints: Constraints

    @cached_property
    def room(self) -> Room:
        whole = (self.grid.density > 0).numpy() if self.grid else False
        clean, low, high = map(self.cells, (self.clean, self.low, self.high))
        return Room(clean, low, high, np.broadcast_to(whole, self.clean.shape))

    def cells(self, points: Tensor) -> Array:
        """Return the points as the constraints take them, with NaN in each empty cell."""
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
        """Return allowed rows near the points. The tensors are shaped (inputs, count, columns).

        `repaired` says what `worth` and `pliancy` mean.
        """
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

    def breaks_constraints(self) -> Tensor:
        """Return which of the clean rows break a constraint as they are."""
        return torch.from_numpy(~self.constraints.allow(self.room, self.room.clean))

    def enclosing_box(self) -> "TableBox":
        """Return a plain box that holds every allowed row, with all that the computed columns may come to."""
        clean, low, high = self.room.clean, self.room.low.copy(), self.room.high.copy()
        for formula in self.constraints.formulas:
            column, read = formula.column, formula.term.columns
            least, most = (end.clip(*formula.bounds) for end in formula.term.span(low, high))
            least, most = (np.floor(least), np.ceil(most)) if formula.whole else (least, most)
            moves = (low[:, read] < high[:, read]).any(1) & ~np.isnan(clean[:, read]).any(1)
            low[moves, column] = np.minimum(least, clean[:, column])[moves]
            high[moves, column] = np.maximum(most, clean[:, column])[moves]
        return replace(self, low=self.points(low), high=self.points(high), constraints=Constraints())

    @property
    def is_constrained(self) -> bool:
        return bool(self.constraints)

    @property
    def max_changed(self) -> int | None:
        return self.constraints.max_changed

    def row_program(self, taken: int = 0) -> TableProgram:
        return TableProgram(self.constraints, self.enclosing_box().room[0], taken)
