"""The migration from format 2, which jostle 0.2 wrote. Files are changed only when a run goes on in their folder."""

from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from jostle.domains.pictures.files import is_picture
from jostle.engine.outcomes import NOBODY
from jostle.evaluation.measurements import MEASUREMENTS
from jostle.evaluation.shard import Need, StageRun
from jostle.models.oracle import ModelState
from jostle.runs.store.files import TensorFile, decoded
from jostle.runs.store.schema import RadiusFacts, ShardFacts, ThreatFacts


class _Radius(msgspec.Struct):
    measurements: msgspec.Raw
    history: list[StageRun]
    met: set[Need]
    finished: bool


class _Shard(msgspec.Struct):
    model: ModelState
    radii: list[_Radius]
    finders: list[str]
    retried: int


def run_spec(old: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON of run.json in format 3. Its schema passes over the keys that it has no use for."""
    inputs: dict[str, Any] = {"name": "arrays", "settings": {"byte_scale": old["byte_scale"]}}
    if old["table"] is not None:
        inputs = {"name": "tables", "settings": {"columns": old["table"], "label": old["label"]}}
    elif is_picture(old["settings"]["shape"]) or old.get("off_the_grid"):
        inputs = {"name": "pictures", "settings": inputs["settings"] | {"off_the_grid": old.get("off_the_grid", False)}}
    return old | {"format_version": 3, "objective": "smallest" if old.get("minimises") else "radius", "inputs": inputs}


def threat_facts(old: dict[str, Any]) -> ThreatFacts:
    return ThreatFacts("count" if old["norm"] == "l0" else old["kind"], old)


def measurements(flat: bytes) -> dict[str, msgspec.Raw]:
    """Format 2 held the fields of all measurements side by side. Each kind reads its own from that, by their names."""
    return dict.fromkeys(MEASUREMENTS, msgspec.Raw(flat))


def shard(path: Path, file: TensorFile) -> tuple[dict[str, Tensor], ShardFacts]:
    old = decoded(path, file.facts, _Shard)
    renamed = {"finder": "broken_by", "lead": "scratch/lead"}
    tensors = {renamed.get(name, name): values for name, values in file.tensors.items()}
    tensors.setdefault("wavered_at", torch.full_like(tensors["broken_at"], NOBODY))
    flats = [bytes(radius.measurements) for radius in old.radii]
    radii = [RadiusFacts(measurements(flat), one.history, one.met, one.finished) for one, flat in zip(old.radii, flats)]
    return tensors, ShardFacts(
        old.model, radii, old.finders, old.retried, scratch=list(map(msgspec.json.decode, flats))
    )
