"""The files in which a domain's examples leave a run."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from torch import Tensor

Row = list[object]


class ExampleFiles(ABC):
    """Examples are listed in one CSV file. Its rows hold the examples themselves, or the names of their files."""

    path: Path  # The report names this file or folder.
    listing: Path
    columns: list[str]
    label_column: str = "label"
    lists_files: bool = True  # If the rows hold the examples themselves, nothing more is said beside them.
    is_lossless: bool = False  # If true, there is no need to ask the model about what is read back.
    rounding: str = ""  # If the files cannot hold the examples exactly, this says how they were rounded.

    @abstractmethod
    def write(self, index: list[int], examples: Tensor, clean: Tensor) -> tuple[list[Row], Tensor]:
        """Write some examples, and return their rows in the listing and the examples as they are read back."""

    def keep_only(self, kept: list[bool]) -> None:  # noqa: B027
        """Remove those of the examples just written that did not survive their files."""

    def close(self, truth: list[Any]) -> None:  # noqa: B027
        """Finish the files. `truth` has the class of each example that was kept."""
