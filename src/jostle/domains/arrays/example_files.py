"""Write examples of floats as one .npz file, which jostle reads as data."""

import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.atomic import replaced_atomically
from jostle.problem.example_files import ExampleFiles, Row


class NpzFile(ExampleFiles):
    """The examples wait in a temporary file, so that memory does not follow their number."""

    is_lossless = True

    def __init__(self, folder: Path, example: Tensor) -> None:
        self.path, self.listing, self.columns = folder / "examples/examples.npz", folder / "examples/listing.csv", []
        self.path.parent.mkdir(exist_ok=True)
        self._empty = self._just_written = _as_array(example[:0])
        self._waiting = tempfile.TemporaryFile(dir=self.path.parent)  # noqa: SIM115

    def write(self, index: list[int], examples: Tensor, clean: Tensor) -> tuple[list[Row], Tensor]:
        self._just_written = _as_array(examples)
        return [[] for _ in index], examples

    def keep_only(self, kept: list[bool]) -> None:
        self._waiting.write(self._just_written[kept].tobytes())

    def close(self, truth: list[Any]) -> None:
        header = {"descr": self._empty.dtype.str, "fortran_order": False, "shape": (len(truth), *self._empty.shape[1:])}
        with self._waiting, replaced_atomically(self.path) as file, zipfile.ZipFile(file, "w") as archive:
            with archive.open("x.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                self._waiting.seek(0)
                shutil.copyfileobj(self._waiting, member)
            with archive.open("y.npy", "w") as member:
                np.save(member, np.array(truth, dtype=np.int64))


def _as_array(examples: Tensor) -> Any:
    """numpy has no bfloat16, and float32 holds all of its values."""
    return (examples.float() if examples.dtype == torch.bfloat16 else examples).numpy()
