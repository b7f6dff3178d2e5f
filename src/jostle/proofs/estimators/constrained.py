"""Let a space tell the provers of the constraints between its values."""

from abc import abstractmethod

import torch
from torch import Tensor

from jostle.proofs.claims import NoProof
from jostle.proofs.estimators.inputs import Array
from jostle.proofs.estimators.row_program import RowProgram
from jostle.spaces import Ball, Box, Space


class ConstrainedBox(Box):
    """Constraints may rule out parts of this box, and may carry a value that follows others beyond `low` and `high`.

    A proof holds for the enclosing box or for the program, so both must allow every point that `contains` accepts.
    """

    @property
    @abstractmethod
    def is_constrained(self) -> bool: ...

    @property
    @abstractmethod
    def max_changed(self) -> int | None:
        """At most so many values may change at once. This only guides the search for a counter-example."""

    @abstractmethod
    def enclosing_box(self) -> Box:
        """Return a box without constraints that holds every allowed point."""

    @abstractmethod
    def row_program(self, taken: int = 0) -> RowProgram:
        """Return the constraints of a space with one input, as a program that leaves `taken` variables free."""

    def hull(self) -> tuple[Tensor, Tensor]:
        return self.enclosing_box().hull() if self.is_constrained else super().hull()


def as_constrained(region: Ball) -> ConstrainedBox | None:
    return region if isinstance(region, ConstrainedBox) and region.is_constrained else None


def without_constraints(region: Ball) -> Ball:
    """Return a space that holds every allowed point between its `low` and its `high`, which the provers rely on."""
    constrained = as_constrained(region)
    plain = constrained.enclosing_box() if constrained else region
    (least, most), (low, high) = region.hull(), Space.hull(plain)
    if (least < low).any() or (most > high).any():
        raise NoProof(f"the constraints of {type(region).__name__} are not covered")
    return plain


def allowed_near(region: Ball, points: Array) -> Array:
    return region.project(torch.from_numpy(points)).numpy() if as_constrained(region) else points
