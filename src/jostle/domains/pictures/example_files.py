"""Write examples as PNG files."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from jostle.atomic import write_atomically
from jostle.domains.pictures.files import as_picture, as_png, is_picture, read_image
from jostle.engine.objectives import Objective, Smallest
from jostle.problem.example_files import ExampleFiles, Row
from jostle.spaces.grid import GRID_SLACK
from jostle.threats import BallThreat


class PngFiles(ExampleFiles):
    def __init__(self, folder: Path, grid: BallThreat, source_names: list[str]) -> None:
        self.path, self.listing, self.columns = folder / "examples", folder / "examples" / "labels.csv", ["file"]
        self._grid, self._source_names = grid, source_names
        self.path.mkdir(exist_ok=True)

    def write(self, index: list[int], examples: Tensor, clean: Tensor) -> tuple[list[Row], Tensor]:
        grid, names = self._grid, [self._file_name(number) for number in index]
        self._just_written = names
        levels = ((examples.double() * grid.std + grid.mean - grid.lower) * grid.density).round().clamp(0, 255).byte()
        for name, values in zip(names, levels):
            picture = as_picture(values)  # This is a view, so the file's pixels are read back into `levels`.
            assert picture is not None
            write_atomically(self.path / name, as_png(picture))
            picture.copy_(read_image(self.path / name, "L" if len(picture) == 1 else "RGB"))
        again = (levels / grid.density + grid.lower - grid.mean) / grid.std
        is_the_same_level = (again - examples).abs() * grid.std * grid.density < GRID_SLACK
        return [[name] for name in names], torch.where(is_the_same_level, examples, again.to(examples.dtype))

    def keep_only(self, kept: list[bool]) -> None:
        for name, is_kept in zip(self._just_written, kept):
            if not is_kept:
                (self.path / name).unlink()

    def _file_name(self, index: int) -> str:
        stem = PurePosixPath(self._source_names[index]).stem if self._source_names else ""
        return "-".join(filter(None, [f"{index:06}", re.sub(r"[^\w.-]", "_", stem, flags=re.ASCII)[:80]])) + ".png"


class RoundedPngFiles(PngFiles):
    """The search went between the grey levels, so each change is rounded to whole ones.

    It is rounded down to stay within eps. With no eps it is rounded up, or it would vanish.
    """

    def __init__(self, folder: Path, grid: BallThreat, source_names: list[str], objective: Objective) -> None:
        super().__init__(folder, grid, source_names)
        self._rounds_up = isinstance(objective, Smallest)
        up = "up to whole grey levels, so the files lie farther out than the distances here"
        self.rounding = up if self._rounds_up else "down to whole grey levels"

    def write(self, index: list[int], examples: Tensor, clean: Tensor) -> tuple[list[Row], Tensor]:
        density, lower = self._grid.density, self._grid.lower
        change = (examples.double() - clean.double()) * density
        size = (change.abs() - GRID_SLACK).ceil() if self._rounds_up else (change.abs() + GRID_SLACK).floor()
        levels = ((clean.double() - lower) * density).round() + change.sign() * size
        return super().write(index, (levels / density + lower).to(examples.dtype), clean)


def fits_png(grid: BallThreat, shape: Sequence[int]) -> bool:
    has_8_bits = ((grid.upper - grid.lower) * grid.density - 255).abs().max() < 1e-6
    return bool(has_8_bits) and len(grid.lower) == len(grid.upper) == 1 and is_picture(shape)
