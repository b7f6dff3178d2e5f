"""Where a public file comes from: a GitHub repository at one commit, a path in it, and a checksum."""

import csv
import fnmatch
import functools
from dataclasses import dataclass
from pathlib import Path


class Unavailable(Exception):
    """A model or data set could not be got. The message says why."""


@dataclass(frozen=True)
class Repository:
    name: str
    commit: str
    licence: str

    def files(self, *patterns):
        """Return the pinned files that match each pattern, in the order of `pinned_files.tsv`."""
        pinned = {row["path"]: row for row in table_rows("pinned_files.tsv") if row["repository"] == self.name}
        found = []
        for pattern in patterns:
            paths = [path for path in pinned if fnmatch.fnmatchcase(path, pattern)]
            if not paths:
                raise LookupError(f"No file of {self.name} matches {pattern}. Add its row to pinned_files.tsv.")
            found += [PinnedFile(self, path, int(pinned[path]["bytes"]), pinned[path]["sha256"]) for path in paths]
        return tuple(found)


@dataclass(frozen=True)
class PinnedFile:
    repository: Repository
    path: str
    size: int
    sha256: str

    @property
    def address(self):
        """This is the file's path both on the server and in the cache."""
        return f"{self.repository.name}/{self.repository.commit}/{self.path}"


@functools.cache
def table_rows(name):
    lines = Path(__file__).with_name(name).read_text("utf-8").splitlines()
    return list(csv.DictReader(lines, delimiter="\t"))
