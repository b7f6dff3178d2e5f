""".npz, .npy and safetensors files."""

import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from jostle.arrays import as_inputs
from jostle.data.delimited import CSV_SUFFIXES
from jostle.data.source import Source
from jostle.errors import InputError

ARRAY_SUFFIXES = (".npz", ".npy", ".safetensors")
MOST_UNPACKED = 4 * 2**30  # An .npz cannot be read in pieces, so it may unpack to at most so many bytes.
_INPUTS = ("x", "x_test", "images", "inputs", "data", "features", "arr_0")
_LABELS = ("y", "y_test", "labels", "label", "targets", "target", "arr_1")


def open_arrays(path: Path, extra_names: Collection[str] = ()) -> Source:
    """Arrays with `extra_names` are neither the inputs nor the labels."""
    with _reading(path):
        suffix = path.suffix.lower()
        return _npy(path) if suffix == ".npy" else (_npz if suffix == ".npz" else _safetensors)(path, extra_names)


def read_array(path: Path, name: str) -> Any:
    """Read the array of that name, or the whole of an .npy file."""
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in ARRAY_SUFFIXES:
        raise InputError(f"There is no array in {path}. Save the values of {name!r} as {', '.join(ARRAY_SUFFIXES)}.")
    with _reading(path):
        if suffix == ".npy":
            return np.array(np.lib.format.open_memmap(path, "r"))
        if suffix == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                return file.get_tensor(_key(path, name, file.keys())).clone()
        sizes = _unpacked_sizes(path)
        _require_room(path, sizes[_key(path, name, sizes)])
        with np.load(path) as arrays:
            return arrays[name]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} cannot be read as {path.suffix} ({error}). Save plain arrays of numbers; pickles are never loaded."
        ) from error


def read_labels(path: Path) -> Any:
    if path.suffix.lower() in CSV_SUFFIXES:
        raise InputError(
            f"{path} is not an .npy file of labels. For image files, put it in their folder as labels.csv, and leave "
            "out --labels (y=). For a table or texts, keep the labels in a column of the data, and name it with "
            "--label (label=). For an array, write them with numpy.save."
        )
    try:
        return np.array(np.lib.format.open_memmap(path, "r"))
    except ValueError as error:
        raise InputError(f"{path} is not an .npy file of labels ({error}). Write one with numpy.save.") from error


def _key(path: Path, name: str, keys: Collection[str]) -> str:
    if name not in keys:
        raise InputError(f"{path} holds no array {name!r}. It has: {', '.join(sorted(keys))}.")
    return name


def _keys(path: Path, every: Collection[str], extra_names: Collection[str]) -> tuple[str, str | None]:
    keys = [key for key in every if key not in extra_names]
    by_name = {key.lower(): key for key in keys}
    inputs, labels = (next((by_name[n] for n in names if n in by_name), None) for names in (_INPUTS, _LABELS))
    if len(keys) == 1:
        return next(iter(keys)), None
    if inputs is None or labels is None:
        raise InputError(f"{path} holds the arrays {sorted(every)}. Name the inputs x and the labels y.")
    return inputs, labels


def _source(count: int, read: Callable[[int, int], Any], labels: Any) -> Source:
    return Source(count, lambda start, stop: as_inputs(read(start, stop)), labels)


def _unpacked_sizes(path: Path) -> dict[str, int]:
    with zipfile.ZipFile(path) as archive:
        return {member.filename.removesuffix(".npy"): member.file_size for member in archive.infolist()}


def _require_room(path: Path, size: int) -> None:
    if size > MOST_UNPACKED:
        raise InputError(
            f"{path} unpacks to {size / 2**30:.1f} GiB, and the limit for .npz is {MOST_UNPACKED // 2**30}. "
            "Save it as .npy or safetensors, which are read in pieces."
        )


def _npz(path: Path, extra_names: Collection[str]) -> Source:
    sizes = _unpacked_sizes(path)
    inputs, labels = _keys(path, sizes, extra_names)
    _require_room(path, sizes[inputs] + sizes.get(labels or "", 0))
    with np.load(path) as arrays:
        x = as_inputs(arrays[inputs])
        return _source(len(x), lambda start, stop: x[start:stop], labels and arrays[labels])


def _npy(path: Path) -> Source:
    # Mapped afresh for each piece, so that the pages that were read do not stay in this process.
    count = len(np.atleast_1d(np.load(path, mmap_mode="r")))
    return _source(count, lambda start, stop: np.array(np.load(path, mmap_mode="r")[start:stop]), None)


def _safetensors(path: Path, extra_names: Collection[str]) -> Source:
    with safetensors.safe_open(path, "pt") as file:
        inputs, labels = _keys(path, file.keys(), extra_names)
        count, y = file.get_slice(inputs).get_shape()[0], labels and file.get_tensor(labels).clone()

    def read(start: int, stop: int) -> Any:
        with safetensors.safe_open(path, "pt") as file:
            return file.get_slice(inputs)[start:stop].clone()

    return _source(count, read, y)
