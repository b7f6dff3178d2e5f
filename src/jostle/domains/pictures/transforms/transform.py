"""What each kind of transform must say of itself."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from jostle.errors import InputError

Range = tuple[float, float]


class Size(NamedTuple):
    channels: int
    height: int
    width: int


@dataclass(frozen=True)
class Transform(ABC):
    """A transform changes a picture by an amount within its ranges. An amount of 0 leaves the picture as it is."""

    ranges: tuple[Range, ...]  # There is one for each number in an amount.

    name: ClassVar[str]  # This is its key in `threat=`.
    noun: ClassVar[str]
    method: ClassVar[str]  # These words tell a reader how to do the same.
    expected: ClassVar[str]  # These words say what limit to pass.
    largest: ClassVar[float]  # No limit may be larger, and a search for the smallest amount goes as far as this.
    usual: ClassVar[float]  # A scan calls this amount mild.
    step: ClassVar[float] = 0  # If above 0, amounts are whole multiples of this.

    @classmethod
    def limited_to(cls, limit: Any, size: Size) -> "Transform":
        """Build the transform from the limit that the user gave, for pictures of this size."""
        largest = cls._number(limit, cls.largest)
        return cls(((-largest, largest),))

    @classmethod
    def unlimited(cls, size: Size) -> "Transform":
        return cls.limited_to(cls.largest, size)

    @classmethod
    def _number(cls, limit: Any, largest: float) -> float:
        """Read a number, or a share such as "10%"."""
        number = limit
        if isinstance(limit, str) and largest <= 1:
            with suppress(ValueError):
                number = float(limit.strip().removesuffix("%")) / 100 if limit.strip().endswith("%") else limit
        if not isinstance(number, Real) or isinstance(number, bool) or not 0 < float(number) <= largest:
            raise InputError(f"{cls.name} is {limit!r}. Pass {cls.expected}, above 0 and up to {largest:g}.")
        return float(number)

    @property
    def limit(self) -> float:
        return max(abs(end) for ends in self.ranges for end in ends)

    @property
    def mild(self) -> float:
        return self.usual

    def spelt(self, size: float) -> str:
        """Return the size of an amount as people write it."""
        return f"{100 * size:.3g}%"

    def reach(self) -> str:
        return f"{self.noun} up to {self.spelt(self.limit)}"

    @abstractmethod
    def in_words(self, amount: list[float]) -> str:
        """Say what one amount did to a picture."""

    def reported(self, amounts: Tensor) -> Tensor:
        """Turn amounts, shaped (count, numbers), into those of `report.parameters`."""
        return amounts.squeeze(1)

    def from_reported(self, reported: Tensor) -> Tensor:
        return reported.view(len(reported), len(self.ranges))


class Filter(Transform):
    """A filter changes the values of a picture, and leaves everything in its place."""

    @abstractmethod
    def apply(self, pictures: Tensor, amounts: Tensor) -> Tensor:
        """Change pictures from 0 to 1, shaped (count, channels, height, width), each by its own amount."""
