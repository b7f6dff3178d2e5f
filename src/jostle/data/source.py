"""A source gives the data in pieces, so that it need not fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from jostle.arrays import as_inputs


@dataclass(frozen=True)
class Source:
    count: int
    read: Callable[[int, int], Tensor]  # It returns the inputs from one position up to another.
    labels: Any = None  # These are as the data gives them.
    arrays: bool = False  # The user gave numpy arrays, and gets those back.
    levels: int | None = None  # The values were stored on a grid of so many.
    # This returns the fingerprint of the files of these names, without decoding them. Their values are in range.
    identity: Callable[[list[str]], str] | None = None
    names: list[str] = field(default_factory=list)  # These name the inputs' files.
    is_best_read_whole: bool = False  # It is in memory already, and is slow to read one input at a time.
    label_column: str | None = None  # A dataset's labels were looked for in this column.
    class_names: tuple[str, ...] = ()  # The data has these names for its labels, which are indices.
    note: str = ""  # The report shows this.

    def mapped(self, change: Callable[[Tensor], Tensor], **facts: Any) -> "Source":
        return replace(self, read=lambda start, stop: change(self.read(start, stop)), **facts)


def in_memory(x: Any) -> Source:
    inputs = as_inputs(x)
    return Source(len(inputs), lambda start, stop: inputs[start:stop], arrays=not isinstance(x, Tensor))
