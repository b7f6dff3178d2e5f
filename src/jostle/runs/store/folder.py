"""A run on disk. docs/run-folder.md describes the format."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import msgspec
import torch
from filelock import FileLock, Timeout

from jostle.atomic import write_atomically
from jostle.domains.catalogue import DOMAINS
from jostle.engine.rounding import note_stored_replies
from jostle.errors import InputError
from jostle.evaluation.shard import Shard
from jostle.report.contents import Contents
from jostle.runs.store import files, format_1, format_2
from jostle.runs.store.extra_inputs import write_extra_inputs
from jostle.runs.store.memory import Store
from jostle.runs.store.schema import RunSpec, ShardFacts, ThreatFacts
from jostle.runs.store.shards import AS_INPUTS, BULKY, shard_contents, stored_shard
from jostle.spaces import NORMS
from jostle.threats import Threat

MANIFEST, LOCK = "run.json", ".jostle.lock"
_RESERVED = ("report.json", "report.html", "norms.json", "shards", "examples", "examples.csv")
RUN_NAMES = (MANIFEST, LOCK, *_RESERVED, *NORMS)  # A run in several norms has a folder for each.
_SAVE_EVERY = 2.0  # Shards that are not finished are written after so many seconds.


class RunFolder(Store):
    def __init__(self, path: Path) -> None:
        super().__init__()  # It holds the shards that are not written yet.
        self.path, self._saved_at = path, time.monotonic()

    def spec(self) -> RunSpec:
        path = self.path / MANIFEST
        if not path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}. Name the folder given to --out.")
        version, content = files.read_versioned(path)
        try:
            stored = msgspec.json.decode(content)
            stored = format_1.run_spec(stored) if version < 2 else stored
            stored = format_2.run_spec(stored) if version < 3 else stored
        except (KeyError, TypeError) as error:
            raise files.damaged(path, f"it lacks {error}") from None
        return files.decoded(path, msgspec.json.encode(stored), RunSpec)

    def contents(self) -> Contents:
        """Return the contents of report.json, once every shard that it counts is known to be there."""
        path, starts = self.path / "report.json", self.spec().starts
        if not path.is_file():
            raise InputError(f"The run in {self.path} is not finished. Run the same command again, and it will go on.")
        contents = files.decoded(path, files.read_versioned(path)[1], Contents)
        for number, (start, stop) in enumerate(pairwise(starts)):
            shard = self.summary(number)
            if shard is None and any(contents.queries[start:stop]):
                raise files.damaged(self._shard_file(number), "it is missing")
            if shard is not None and shard.outcomes.index.tolist() != list(range(start, stop)):
                raise files.damaged(self._shard_file(number), "it holds other inputs")
        return contents

    @contextmanager
    def claimed(self) -> Iterator[RunSpec | None]:
        """Be the only writer. The context gives the earlier run, if there is one."""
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
            yield self.spec() if (self.path / MANIFEST).exists() else None
        finally:
            lock.release()

    def begin(self, spec: RunSpec, threats: tuple[Threat, ...]) -> None:
        write_atomically(self.path / MANIFEST, msgspec.json.encode(spec))
        (self.path / "shards").mkdir(exist_ok=True)
        write_extra_inputs(self.path, spec.options.extra_inputs)
        for number, threat in enumerate(threats):
            tensors, settings = threat.stored()
            files.write_tensors(self._threat_file(number), tensors, ThreatFacts(threat.kind, settings))

    def set_aside(self) -> Path:
        """Move the run into a subfolder, where it still opens."""
        kept = next(path for number in count(1) if not (path := self.path / f"earlier-{number}").exists())
        kept.mkdir()
        for name in (*_RESERVED, MANIFEST):  # The manifest goes last, or the rest would pass for foreign files.
            if (self.path / name).exists():
                (self.path / name).rename(kept / name)
        return kept

    def threat(self, number: int) -> Threat:
        path = self._threat_file(number)
        file = files.read_tensors(path)
        if file.version < 3:
            old = files.decoded(path, file.facts, dict[str, Any])
            facts = format_2.threat_facts(format_1.threat_facts(old) if file.version < 2 else old)
        else:
            facts = files.decoded(path, file.facts, ThreatFacts)
        kinds = {threat.kind: threat for domain in DOMAINS.values() for threat in domain.threats}
        if facts.kind not in kinds:
            raise InputError(f"{path} holds a threat that this jostle does not know, {facts.kind!r}. Upgrade jostle.")
        return kinds[facts.kind].restored(file.tensors, facts.settings)

    def put(self, number: int, shard: Shard, finished: bool) -> None:
        super().put(number, shard, finished)
        if finished or time.monotonic() - self._saved_at > _SAVE_EVERY:
            self.flush()

    def flush(self) -> None:
        while self._shards:
            number, shard = self._shards.popitem()
            files.write_tensors(self._shard_file(number), *shard_contents(shard), AS_INPUTS)
        self._saved_at = time.monotonic()

    def get(self, number: int) -> Shard | None:
        shard = self._read_shard(number, leave=())
        if shard is not None:
            note_stored_replies(shard.model, shard.outcomes.clean_scores)
        return shard

    def summary(self, number: int) -> Shard | None:
        shard = self._read_shard(number, leave=BULKY)
        return None if shard is None else shard.summary()

    def _read_shard(self, number: int, leave: Collection[str]) -> Shard | None:
        path = self._shard_file(number)
        if not path.exists():
            return None
        file = files.read_tensors(path, leave)
        if file.version == 1:
            tensors, facts = format_1.shard(path, files.read_tensors(path) if leave else file, *self._for_migration)
        elif file.version == 2:
            tensors, facts = format_2.shard(path, file)
        else:
            tensors, facts = file.tensors, files.decoded(path, file.facts, ShardFacts)
        return stored_shard(path, dict.fromkeys(leave, torch.empty(0)) | tensors, facts)

    @cached_property
    def _for_migration(self) -> tuple[bool, Threat]:
        return self.spec().settings["targeted"], self.threat(0)

    def _shard_file(self, number: int) -> Path:
        return self.path / "shards" / f"{number:06}.safetensors"

    def _threat_file(self, number: int) -> Path:
        return self.path / "shards" / f"threat-{number}.safetensors"
