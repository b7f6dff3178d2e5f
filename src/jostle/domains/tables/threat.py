"""The threat to a table is a limit for each column, with constraints between columns."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec
import torch
from torch import Tensor

from jostle.domains.tables.rules.constraints import Constraints
from jostle.domains.tables.space import TableBox
from jostle.threats import BallThreat
from jostle.threats.ball import rows_of
from jostle.threats.threat import Threat

LEAST_SHARE = 1e-6  # With no radius, a search tells this share of a column's range from no change.


@dataclass(frozen=True)
class TableThreat(BallThreat):
    """No query leaves the limits, not even a probe, since a model may refuse a row that cannot be."""

    constraints: Constraints = field(default_factory=Constraints)
    scaled: Tensor | None = None  # With no radius, a share of the range of these columns is sought.

    kind: ClassVar[str] = "table"

    def _bounded(self, index: Tensor, device: torch.device) -> Tensor:
        """Empty cells are masked, and their stand-ins have no bounds."""
        return rows_of(self.mask, index, device)

    @property
    def space(self) -> type[TableBox]:
        return TableBox

    def around(self, clean: Tensor, index: Tensor, radii: Tensor | None = None) -> TableBox:
        eps, present = (rows_of(values, index, clean.device) for values in (self.eps, self.mask))
        eps = eps if radii is None else self._eps_at(radii, eps)
        whole_range = self._past_the_bounds(index, clean.device)
        limits = self._limits(clean, index, torch.where(eps.isinf(), whole_range, eps) * present)
        limits |= {"floor": limits["low"], "ceiling": limits["high"]}
        box = TableBox(**limits, present=present.expand_as(clean), constraints=self.constraints)
        for group in map(list, self.constraints.one_hot):
            stuck = ~box.present[:, group].all(1, keepdim=True)
            for end in (box.low, box.high):
                end[:, group] = torch.where(stuck, box.clean[:, group], end[:, group])
        return box

    def largest_radius(self, shape: tuple[int, ...]) -> float:
        return 1.0

    def usual_radius(self, clean: Tensor) -> float:
        return TableBox.usual_share

    @property
    def least_radius(self) -> float:
        return LEAST_SHARE

    def nearest_possible(self, safe: Tensor) -> Tensor:
        return Threat.nearest_possible(self, safe)  # Any share allows one step, so the grid sets no limit.

    def distance(self, points: Tensor, clean: Tensor, index: Tensor) -> Tensor:
        """With no radius, return the least share that allows the row.

        Any share allows a category, or one whole step.
        """
        if self.scaled is None:
            return super().distance(points, clean, index)
        moves = (points - clean).abs()
        moves = torch.where(self.density > 0, moves - 1 + LEAST_SHARE, moves)
        shares = torch.where(self.scaled, moves / self.eps, 0).amax(1)
        return shares.clamp(min=LEAST_SHARE) * (points != clean).any(1)

    def _eps_at(self, radii: Tensor, eps: Tensor) -> Tensor:
        assert self.scaled is not None
        moves = radii[:, None] * eps
        moves = torch.where(self.density > 0, moves.round(decimals=9).ceil().clamp(min=1), moves)
        return torch.where(self.scaled, moves, eps)

    def stored(self) -> tuple[dict[str, Tensor], Any]:
        tensors, settings = super().stored()
        return tensors, settings | {"constraints": self.constraints or None}

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], settings: Any) -> "TableThreat":
        constraints = msgspec.convert(settings.get("constraints") or {}, Constraints)
        return cls(norm=settings["norm"], dtype=getattr(torch, settings["dtype"]), constraints=constraints, **tensors)

    def differences(self, other: "TableThreat") -> list[str]:
        unlike = super().differences(other)
        if self.constraints != other.constraints:
            unlike.append("constraints")
        scaled = [None if threat.scaled is None else threat.scaled.tolist() for threat in (self, other)]
        if scaled[0] != scaled[1]:
            unlike.append("scaled")
        return unlike

    def allows_the_same(self, other: "TableThreat", x: Tensor, index: Tensor) -> bool:
        return self.constraints == other.constraints and super().allows_the_same(other, x, index)
