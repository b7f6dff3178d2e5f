"""Marks say where each value of a tensor came from, as one row of the batch sees it.

A mark is a whole number. Zero marks a constant. A positive mark is the number of a neuron in the row's network. A
negative mark says that the value is not understood, and picks the reason. Such a value stops a proof only if it reaches
the row's scores.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

CONSTANT = 0.0
MARK_DTYPE = torch.float32  # Every operation that moves values about accepts it.
MOST_NEURONS = 2**24  # Beyond this number, float32 skips whole numbers.


@dataclass(frozen=True)
class Marked:
    """A tensor's values and their marks have the same shape."""

    values: Tensor
    marks: Tensor

    def __getitem__(self, index: Tensor | int) -> "Marked":
        return Marked(self.values[index], self.marks[index])

    @property
    def is_constant(self) -> bool:
        return not self.marks.any()

    def expand(self, shape: tuple[int, ...]) -> "Marked":
        return Marked(self.values.expand(shape), self.marks.expand(shape))

    def permute(self, axes: list[int]) -> "Marked":
        return Marked(self.values.permute(axes), self.marks.permute(axes))

    def reshape(self, *shape: int) -> "Marked":
        return Marked(self.values.reshape(shape), self.marks.reshape(shape))


@dataclass(frozen=True)
class _Contents:
    marks: Tensor  # It has one for each element of the storage.
    dtype: torch.dtype


class Memory:
    """Marks are kept by storage, so that all views of a tensor share them, just as they share its values."""

    def __init__(self, reinterpreted: float) -> None:
        """`reinterpreted` marks memory that was resized, or is used with another dtype than it was written with."""
        self._storages = WeakKeyDictionary[UntypedStorage, _Contents | float]()
        self._reinterpreted = reinterpreted

    def knows(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._storages

    def fill(self, tensor: Tensor, mark: float) -> None:
        """Give one mark to the whole storage behind the tensor."""
        self._storages[tensor.untyped_storage()] = mark

    def read(self, tensor: Tensor) -> Marked:
        contents = self._contents(tensor)
        if isinstance(contents, _Contents):
            return Marked(tensor, _viewed_like(contents.marks, tensor))
        return Marked(tensor, tensor.new_full((), contents, dtype=MARK_DTYPE).expand(tensor.shape))

    def write(self, tensor: Tensor, marks: Tensor | float) -> None:
        """Mark the elements that the tensor covers, and leave the rest of its storage as it was."""
        contents = self._contents(tensor)
        if not isinstance(contents, _Contents):
            if not isinstance(marks, Tensor) and marks == contents:
                return
            contents = _Contents(tensor.new_full((_capacity(tensor),), contents, dtype=MARK_DTYPE), tensor.dtype)
            self._storages[tensor.untyped_storage()] = contents
        _viewed_like(contents.marks, tensor)[...] = marks.clone() if isinstance(marks, Tensor) else marks

    def _contents(self, tensor: Tensor) -> _Contents | float:
        contents = self._storages[tensor.untyped_storage()]
        if not isinstance(contents, _Contents):
            return contents
        is_as_written = contents.dtype == tensor.dtype and len(contents.marks) == _capacity(tensor)
        return contents if is_as_written else self._reinterpreted


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _viewed_like(marks: Tensor, tensor: Tensor) -> Tensor:
    return marks.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
