"""A report that reads its examples from the run's store when they are asked for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.arrays import padded_together
from jostle.errors import InputError
from jostle.evaluation.figures import members_of
from jostle.report import Report
from jostle.report.contents import Contents
from jostle.report.page import Example
from jostle.runs.store.memory import Store
from jostle.runs.store.schema import RunSpec

_GALLERY = 8


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StoredReport(Report):
    by_norm: Mapping[str, "StoredReport"] = field(default_factory=dict)
    _store: Store


def as_report(contents: Contents, store: Store, spec: RunSpec, given: Any = None) -> StoredReport:
    """`given` is the user's own x, if it is at hand. The results then go to its device, or get its index."""

    def in_kind(values: Tensor) -> Any:
        return values.numpy() if spec.arrays else values.to(getattr(given, "device", "cpu"))

    def distances(stored: list[float | None] | None) -> Any:
        if stored is None:
            return None
        return in_kind(torch.tensor([math.inf if one is None else one for one in stored], dtype=torch.float64))

    def adversarial() -> Any:
        parts = [shard.adversarial for shard in store.all(spec.shards)]
        if len(parts) < spec.shards:
            raise InputError("The run is not finished, so some inputs have no result. Run it again to go on.")
        return spec.domain.as_given(in_kind(padded_together(parts)), given)

    values = vars(contents) | {
        name: in_kind(torch.tensor(getattr(contents, name))) for name in ("robust", "queries", "errors")
    }
    values |= {name: distances(getattr(contents, name)) for name in ("distance", "safe_distance", "estimated_distance")}
    values["proved"] = in_kind(torch.tensor(contents.proved or [False] * len(contents.robust)))
    values["parameters"] = {name: in_kind(torch.tensor(amounts)) for name, amounts in contents.parameters.items()}
    if all(type(one) is int for one in contents.predicted):
        values["predicted"] = in_kind(torch.tensor(contents.predicted, dtype=torch.long))
    else:
        values["predicted"] = np.array(contents.predicted, dtype=object)
    if not spec.has_radius and contents.median_distance is None:
        values["median_distance"] = math.inf
    return StoredReport(
        **values,
        _kind_of_wording=spec.domain.wording(contents.settings["norm"]),
        _model_classes=_model_classes(store, spec),
        _members=partial(_members, store, spec),
        _adversarial=adversarial,
        _gallery=partial(_gallery, store, spec, contents.changes),
        _store=store,
    )


def _members(store: Store, spec: RunSpec) -> Tensor:
    shards = [shard for shard in map(store.summary, range(spec.shards)) if shard is not None]
    known = members_of([shard.outcomes.truth for shard in shards])
    index = torch.cat([shard.outcomes.index for shard in shards])
    return known.new_zeros(spec.starts[-1], known.shape[1]).index_copy_(0, index, known)


def _model_classes(store: Store, spec: RunSpec) -> int | None:
    if spec.class_names:
        return len(spec.class_names)
    if (shard := store.summary(0)) is None:
        return None
    reading = shard.model.reading
    return reading.classes if reading.kind != "labels" and reading.shown is None else None


def _gallery(store: Store, spec: RunSpec, changes: dict[int, str]) -> list[Example]:
    """Return the first examples, or with no radius the nearest."""
    examples, goal, threat = list[Example](), spec.goal.for_captions(spec.options.form.tags), store.threat(0)
    for shard in store.all(spec.shards):
        outcomes, broken = shard.outcomes, shard.outcomes.broken
        order = torch.arange(len(broken)) if spec.has_radius else outcomes.distance[broken].argsort(stable=True)
        for clean, row in zip(shard.broken_inputs[order[:_GALLERY]], broken[order]):
            if not (panels := spec.domain.panels(threat, clean, shard.adversarial[row])):
                return []
            index, distance = int(outcomes.index[row]), float(outcomes.distance[row])
            truth, answer = goal.caption(outcomes.truth[row], int(outcomes.answer[row]), spec.class_names)
            title = spec.files[index] if spec.files else f"Input {index}"
            examples.append(Example(title, truth, answer, panels, distance, changes.get(index, "")))
        if not spec.has_radius:
            examples.sort(key=lambda example: example.distance)
        del examples[_GALLERY:]
        if len(examples) == _GALLERY and spec.has_radius:
            break
    return examples
