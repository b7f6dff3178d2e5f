"""How a report speaks of its threat."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

SearchedThreat = dict[str, Any]  # This is the threat as it was searched, in plain values. Each domain has its own keys.


class Section(NamedTuple):
    """A section is a titled list of rows. Without headings, each row is a name and its words."""

    title: str
    rows: Sequence[tuple[str, ...]]
    headings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Wording(ABC):
    name: str  # This is the threat's own, such as "linf".
    sizes: list[str]  # These are the radii in words. There are none in a run with no radius.
    searched: SearchedThreat  # This is for the largest radius. It is empty in a report of format 1.
    shape: tuple[int, ...]  # One input has this shape.
    median_distance: float | None

    size_name: ClassVar[str] = "eps"
    stronger_search: ClassVar[str] = "gradients"  # An estimated range says how far this might have got.
    to_settle: ClassVar[str] = (
        "To settle it, evaluate the torch model or its ONNX file, pass a faithful copy as a surrogate, or raise the "
        "budget."
    )

    @property
    def title(self) -> str:
        return self.name.capitalize()

    def headline(self) -> str:
        return f"{self.title} eps {self.sizes[-1]}" if self.sizes else f"smallest {self.title} change"

    @abstractmethod
    def what_was_searched(self) -> str: ...

    def sections(self) -> list[Section]:
        """Return the details of the threat that do not fit in one line."""
        return []

    def spelt(self, distance: float | None, short: bool = False) -> str:
        return "infinite" if distance is None or math.isinf(distance) else self._spelt(distance, short)

    @abstractmethod
    def _spelt(self, distance: float, short: bool) -> str: ...

    def tick(self, size: str) -> str:
        """Return one of `sizes` in as few words as fit under a chart."""
        return size

    def axis(self) -> str:
        return self.size_name

    @property
    def unit(self) -> float:
        """People count these distances in multiples of this."""
        return 1

    @property
    def grid_step(self) -> float:
        """This is the smallest change that the search could make on its grid, or 0 if it had none."""
        return 0.0

    @property
    def least_distance(self) -> float:
        """No two distances are nearer to each other than this."""
        return self.grid_step

    def farthest_within(self, eps: float) -> float:
        """Return the largest distance that a run at this eps would allow, with room for rounding."""
        return eps * (1 + 1e-5)
