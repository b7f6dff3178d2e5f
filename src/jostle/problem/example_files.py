"""The files in which a domain's examples leave a run."""

from abc import ABC, abstractmethod
from pathlib import Path

from torch import Tensor

Row = list[object]


class ExampleFiles(ABC):
    """Examples are listed in one CSV file. Its rows hold the examples themselves, or the names of their files."""

    path: Path  # The report names this file or folder.
    listing: Path
    columns: list[str]
    label_column: str = "label"
    rounding: str = ""  # If the files cannot hold the examples exactly, this says how they were rounded.

    @abstractmethod
    def write(self, index: list[int], examples: Tensor, clean: Tensor) -> tuple[list[Row], Tensor]:
        """Write some examples, and return their rows in the listing and the examples as they are read back."""

    def discard(self, row: Row) -> None:  # noqa: B027
        """Remove what was written for an example that did not survive its file."""
