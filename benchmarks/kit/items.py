"""The kinds of item in the catalogue, and how each is got."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import cache
from .sources import PinnedFile, Unavailable, table_rows


def stand_in_folder():
    """Return the folder that is read in place of the cache, or None."""
    return Path(os.environ["JOSTLE_ZOO"]).absolute() if os.environ.get("JOSTLE_ZOO") else None


def content_checksum(arrays):
    """This covers the values and not the format, so an original file and its converted copy share one checksum."""
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Copy:
    """A stand-in folder may hold an item already converted, at this path."""

    path: str
    read: Callable


@dataclass(frozen=True)
class Pinned:
    """An item whose files are on GitHub. `convert` takes their paths, and returns a dictionary of arrays."""

    name: str
    credit: str
    files: tuple[PinnedFile, ...]
    convert: Callable
    copy: Copy

    def get(self):
        """Return the item's arrays, once they have passed their checksum."""
        folder = stand_in_folder()
        arrays = self._from_stand_in(folder) if folder else self.convert(*map(cache.get, self.files))
        pinned = {row["name"]: row["sha256"] for row in table_rows("pinned_contents.tsv")}
        found = content_checksum(arrays)
        if found != pinned.get(self.name):
            raise Unavailable(
                f"What was read from {folder or cache.folder()} has the checksum {found}, "
                "which is not the one in pinned_contents.tsv."
            )
        return arrays

    def _from_stand_in(self, folder):
        copy = folder / self.copy.path
        if copy.exists():
            try:
                return self.copy.read(copy)
            except Exception as error:  # Each format's reader has errors of its own.
                raise Unavailable(f"{copy} could not be read: {error}") from error
        for file in self.files:
            if not cache.holds(folder, file):
                raise Unavailable(
                    f"JOSTLE_ZOO names {folder}, which has neither {self.copy.path} nor an intact {file.address}. "
                    "Unset JOSTLE_ZOO to download it."
                )
        return self.convert(*(folder / file.address for file in self.files))

    def state(self):
        folder = stand_in_folder()
        if folder and (folder / self.copy.path).exists():
            return "in JOSTLE_ZOO"
        absent = [file for file in self.files if not cache.holds(folder or cache.folder(), file)]
        if folder:
            return "missing from JOSTLE_ZOO" if absent else "in JOSTLE_ZOO"
        return f"to download, {sum(file.size for file in absent) / 1e6:.2f} MB" if absent else "in the cache"

    def origins(self):
        for repository in dict.fromkeys(file.repository for file in self.files):
            paths = [file.path for file in self.files if file.repository == repository]
            shown = ", ".join(paths) if len(paths) <= 2 else f"{paths[0]} and {len(paths) - 1} more files"
            yield f"github.com/{repository.name} at {repository.commit[:7]} ({repository.licence}): {shown}"


@dataclass(frozen=True)
class OnHub:
    """A model that Hugging Face's client downloads by name, into a cache of its own."""

    name: str
    credit: str
    repository: str
    licence: str = "Apache-2.0"

    def get(self):
        from huggingface_hub import hf_hub_download

        try:
            return hf_hub_download(self.repository, "model.safetensors")
        except Exception as error:  # The client's errors depend on its version and on its HTTP library.
            raise Unavailable(f"Hugging Face did not give {self.repository}: {error}") from error

    def state(self):
        from huggingface_hub import try_to_load_from_cache

        is_cached = isinstance(try_to_load_from_cache(self.repository, "model.safetensors"), str)
        return "in Hugging Face's cache" if is_cached else "to download from Hugging Face"

    def origins(self):
        yield f"huggingface.co/{self.repository} ({self.licence})"
