"""A run on disk. docs/run-folder.md describes the format."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import cached_property
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import msgspec
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from jostle.engine.outcomes import NOBODY, Outcomes
from jostle.engine.rounding import note_stored_replies
from jostle.errors import InputError
from jostle.evaluation.shard import Shard, Witnesses
from jostle.report.report import Contents
from jostle.runs import files, format_1
from jostle.runs.extra_inputs import write_extra_inputs
from jostle.runs.schema import RunSpec, ShardFacts, ThreatFacts
from jostle.runs.store import Store
from jostle.threats import THREATS, Threat
from jostle.threats.table import constraints_of
from jostle.threats.threat import REGIONS

MANIFEST, LOCK = "run.json", ".jostle.lock"
_RESERVED = ("report.json", "report.html", "norms.json", "shards", "examples", "examples.csv")
OWN_NAMES = (MANIFEST, LOCK, *_RESERVED, *REGIONS)  # a run in several norms has a folder for each
_PICTURES = ("best", "broken_inputs", "boundary_points")
_BULKY = ("broken_inputs", "best", "clean_scores", "lead", "boundary_points")
_SAVE_EVERY = 2.0  # seconds, for shards that are not finished


class RunFolder(Store):
    def __init__(self, path: Path) -> None:
        super().__init__()  # it holds the shards that are not written yet
        self.path, self._saved_at = path, time.monotonic()

    def spec(self) -> RunSpec:
        path = self.path / MANIFEST
        if not path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}. Name the folder given to --out.")
        version, content = files.read_versioned(path)
        return format_1.run_spec(path, content) if version == 1 else files.decoded(path, content, RunSpec)

    def contents(self) -> Contents:
        """Those of report.json, once every shard that it counts is known to be there."""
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
        """Be the only writer. Gives the earlier run, if there is one."""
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
        files.write_atomically(self.path / MANIFEST, msgspec.json.encode(spec))
        (self.path / "shards").mkdir(exist_ok=True)
        write_extra_inputs(self.path, spec.options.extra_inputs)
        for number, threat in enumerate(threats):
            tensors = {name: value for name, value in vars(threat).items() if isinstance(value, Tensor)}
            facts = ThreatFacts(
                threat.kind, threat.norm, str(threat.dtype).removeprefix("torch."), constraints_of(threat)
            )
            files.write_tensors(self._threat_file(number), tensors, facts)

    def set_aside(self) -> Path:
        """Move the run into a subfolder, where it still opens."""
        kept = next(path for number in count(1) if not (path := self.path / f"earlier-{number}").exists())
        kept.mkdir()
        for name in (*_RESERVED, MANIFEST):  # the manifest last: without it, the rest would pass for foreign files
            if (self.path / name).exists():
                (self.path / name).rename(kept / name)
        return kept

    def threat(self, number: int) -> Threat:
        path = self._threat_file(number)
        file = files.read_tensors(path)
        facts = format_1.threat_facts(path, file) if file.version == 1 else files.decoded(path, file.facts, ThreatFacts)
        parts: dict[str, Any] = file.tensors | ({"constraints": facts.constraints} if facts.constraints else {})
        return THREATS[facts.kind](norm=facts.norm, dtype=getattr(torch, facts.dtype), **parts)

    def put(self, number: int, shard: Shard, finished: bool) -> None:
        super().put(number, shard, finished)
        if finished or time.monotonic() - self._saved_at > _SAVE_EVERY:
            self.flush()

    def flush(self) -> None:
        while self._shards:
            number, shard = self._shards.popitem()
            witnesses = {name: value for name, value in vars(shard.witnesses).items() if value is not None}
            tensors = {**dict(shard.outcomes.tensors()), "broken_inputs": shard.broken_inputs, **witnesses}
            facts = ShardFacts(shard.model, shard.radii, shard.outcomes.finders, shard.retried)
            files.write_tensors(self._shard_file(number), tensors, facts, _PICTURES)
        self._saved_at = time.monotonic()

    def get(self, number: int) -> Shard | None:
        shard = self._read_shard(number, leave=())
        if shard is not None:
            note_stored_replies(shard.model, shard.outcomes.clean_scores)
        return shard

    def summary(self, number: int) -> Shard | None:
        shard = self._read_shard(number, leave=_BULKY)
        return None if shard is None else shard.summary()

    def _read_shard(self, number: int, leave: Collection[str]) -> Shard | None:
        path = self._shard_file(number)
        if not path.exists():
            return None
        file = files.read_tensors(path, leave)
        if file.version == 1:
            return format_1.shard(path, files.read_tensors(path) if leave else file, *self._for_migration)
        facts = files.decoded(path, file.facts, ShardFacts)
        tensors = dict.fromkeys(leave, torch.empty(0)) | file.tensors
        witnesses = Witnesses(**{part.name: tensors.pop(part.name, None) for part in fields(Witnesses)})
        broken_inputs = tensors.pop("broken_inputs")
        tensors.pop("nearest_probe", None)  # Older runs hold this scratch value of the search.
        tensors.setdefault("wavered_at", torch.full_like(tensors["broken_at"], NOBODY))  # Older runs lack it.
        outcomes = Outcomes(**tensors, finders=facts.finders)
        return Shard(outcomes, facts.model, broken_inputs, facts.radii, witnesses, facts.retried)

    @cached_property
    def _for_migration(self) -> tuple[RunSpec, Threat]:
        return self.spec(), self.threat(0)

    def _shard_file(self, number: int) -> Path:
        return self.path / "shards" / f"{number:06}.safetensors"

    def _threat_file(self, number: int) -> Path:
        return self.path / "shards" / f"threat-{number}.safetensors"
