"""A finite set of choices."""

from torch import Tensor

from jostle.spaces.box import Box


class FiniteChoices(Box):
    """A point lists some choices, and nothing lies between two points.

    So an attack that moves values has no room here: as a box, this holds the clean point alone. The threat says which
    points are allowed, and its domain brings a search that lists them.
    """

    @staticmethod
    def at(clean: Tensor) -> "FiniteChoices":
        ends = {"low": clean, "high": clean, "floor": clean, "ceiling": clean}
        return FiniteChoices(clean=clean, radius=clean * 0, grid=None, dtype=clean.dtype, **ends)
