"""What one kind of transform must say of itself."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor


class Transform(ABC):
    """A transform changes a picture by an amount, and leaves it as it is when the amount is 0."""

    name: ClassVar[str]  # This is its key in `threat=`.
    noun: ClassVar[str]
    unit: ClassVar[str]
    largest: ClassVar[float]  # No amount may be larger. A search for the smallest amount goes as far as this.
    usual: ClassVar[float]  # That search begins here.
    method: ClassVar[str]  # These words tell a reader how to do the same.

    @abstractmethod
    def apply(self, pictures: Tensor, amounts: Tensor) -> Tensor:
        """Transform pictures from 0 to 1, shaped (count, channels, height, width), each by its own amount."""

    @abstractmethod
    def in_words(self, amount: float) -> str: ...
