"""A run on disk. docs/run-folder.md describes the format."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from jostle.errors import InputError
from jostle.evaluation.shard import Shard
from jostle.evaluation.store import BULKY, Store
from jostle.fingerprint import Fingerprint
from jostle.threat import Threat

FORMAT_VERSION = 1
MANIFEST, LOCK = "run.json", ".jostle.lock"
_RESERVED = ("report.json", "report.html", "shards", "examples", "examples.csv")


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.jostle-draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_json(path: Path, own_key: str) -> dict[str, Any]:
    foreign = f"{path} is damaged, or was not written by jostle. Choose another folder."
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError):
        raise InputError(foreign) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, from a newer jostle. Upgrade jostle to open it.")
    if own_key not in content:
        raise InputError(foreign)
    return content


class RunFolder(Store):
    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> dict[str, Any]:
        if not (self.path / MANIFEST).is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}. Name the folder given to --out.")
        return read_json(self.path / MANIFEST, "identity")

    @contextmanager
    def claimed(self) -> Iterator[dict[str, Any] | None]:
        """Be the only writer. Gives the manifest of an earlier run, if there is one."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Name a folder for the run.")
        foreign = [name for name in _RESERVED if os.path.lexists(self.path / name)]
        if foreign and not (self.path / MANIFEST).exists():
            raise InputError(f"{self.path} holds {foreign[0]}, which is not from a jostle run. Choose another folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Another run is writing to {self.path}. Wait for it, or choose another folder.") from None
        try:
            yield self.manifest() if (self.path / MANIFEST).exists() else None
        finally:
            lock.release()

    def begin(self, manifest: dict[str, Any], threats: tuple[Threat, ...]) -> None:
        write_atomically(self.path / MANIFEST, json.dumps({"format_version": FORMAT_VERSION, **manifest}).encode())
        (self.path / "shards").mkdir(exist_ok=True)
        for number, threat in enumerate(threats):
            tensors = {name: value for name, value in vars(threat).items() if isinstance(value, Tensor)}
            facts = {
                "norm": threat.norm,
                "dtype": str(threat.dtype).removeprefix("torch."),
                "confined": threat.confined,
            }
            self._write(f"threat-{number}", tensors, facts)

    def set_aside(self) -> Path:
        """Move the run into a subfolder, where it still opens."""
        kept = next(path for number in count(1) if not (path := self.path / f"earlier-{number}").exists())
        kept.mkdir()
        for name in (*_RESERVED, MANIFEST):  # the manifest last: without it, the rest would pass for foreign files
            if (self.path / name).exists():
                (self.path / name).rename(kept / name)
        return kept

    def require_whole(self, starts: list[int], queries: list[int]) -> None:
        """Every shard that the report counts must be there."""
        for number, (start, stop) in enumerate(pairwise(starts)):
            index = self.summary(number).tensors.get("index")
            if any(queries[start:stop]) and (index is None or index.tolist() != list(range(start, stop))):
                raise self._damaged(f"{number:06}", "it is missing" if index is None else "it holds other inputs")

    def _damaged(self, name: str, how: object) -> InputError:
        return InputError(f"{self._file(name)} is damaged ({how}). Delete it, and run again to redo it.")

    def threat(self, number: int) -> Threat:
        tensors, facts = self._read(f"threat-{number}")
        return Threat(**tensors, **facts | {"dtype": getattr(torch, facts["dtype"])})

    def put(self, number: int, shard: Shard) -> None:
        tensors = dict(shard.tensors)
        for name in ("best", "clean"):  # 8-bit images take a quarter of the room
            levels = (
                (tensors[name] * 255).round().clamp(0, 255).byte() if tensors[name].dtype == torch.float32 else None
            )
            if levels is not None and torch.equal(levels / 255, tensors[name]):
                tensors[f"{name}/255"] = levels
                del tensors[name]
        self._write(f"{number:06}", tensors, {name: value for name, value in vars(shard).items() if name != "tensors"})

    def get(self, number: int) -> Shard | None:
        return self._shard(number, ()) if self._file(f"{number:06}").exists() else None

    def summary(self, number: int) -> Shard:
        return self._shard(number, BULKY) if self._file(f"{number:06}").exists() else Shard()

    def _shard(self, number: int, leave: tuple[str, ...]) -> Shard:
        tensors, facts = self._read(f"{number:06}", leave)
        for name in [name for name in tensors if name.endswith("/255")]:
            tensors[name.removesuffix("/255")] = tensors.pop(name) / 255
        return Shard(tensors, **facts)

    def _file(self, name: str) -> Path:
        return self.path / "shards" / f"{name}.safetensors"

    def _write(self, name: str, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        checksums = {key: str(Fingerprint(value)) for key, value in tensors.items()}
        metadata = {"format_version": str(FORMAT_VERSION), "facts": json.dumps(facts), "sums": json.dumps(checksums)}
        separate = {key: value.clone(memory_format=torch.contiguous_format) for key, value in tensors.items()}
        write_atomically(self._file(name), safetensors.torch.save(separate, metadata))

    def _read(self, name: str, leave: tuple[str, ...] = ()) -> tuple[dict[str, Any], dict[str, Any]]:
        try:
            with safetensors.safe_open(self._file(name), "pt") as file:
                wanted = [key for key in list(file.keys()) if key.partition("/")[0] not in leave]
                tensors, metadata = {key: file.get_tensor(key).clone() for key in wanted}, file.metadata()
            facts, checksums = json.loads(metadata["facts"]), json.loads(metadata.get("sums", "{}"))
        except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise self._damaged(name, error) from None
        if any(key in checksums and checksums[key] != str(Fingerprint(value)) for key, value in tensors.items()):
            raise self._damaged(name, "its contents do not match their checksums")
        if "queries" in tensors and not tensors["queries"].all():
            raise self._damaged(name, "it holds inputs that were never asked about")
        return tensors, facts
