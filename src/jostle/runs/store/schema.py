"""The declared form of a run folder's files, format 3. docs/run-folder.md describes it.

A change to a name or a type here, or in a type that these hold, is a change of format. Tuning numbers are not stored,
and the search's scratch state is kept apart, so both may change freely.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import msgspec

from jostle.domains.catalogue import DOMAINS
from jostle.engine.objectives import Objective, Smallest, WithinRadius
from jostle.errors import InputError
from jostle.evaluation.shard import Need, StageRun
from jostle.models.identity.content import ModelContent
from jostle.models.options import ModelOptions
from jostle.models.oracle import ModelState
from jostle.problem.problem import Domain
from jostle.problem.wording import SearchedThreat
from jostle.report.contents import Settings
from jostle.runs.store.goal import GoalSpec

Plain = bool | int | float | str
OBJECTIVES: dict[str, type[Objective]] = {"radius": WithinRadius, "smallest": Smallest}

# A shard's file holds these tensors of its outcomes.
RESULTS = (
    *("index", "truth", "reference", "labels", "status", "clean_scores", "clean_right", "clean_abstained"),
    *("best", "margin", "answer", "distance", "safe_distance", "proved_radii", "accuracy"),
    *("broken_at", "wavered_at", "broken_by", "found_after", "queries", "checks", "errors"),
)


@dataclass(frozen=True, kw_only=True)
class Identity:
    """These fingerprints must match for a run to go on. A model's is empty unless it has weights or a file."""

    model: str
    surrogates: list[str]
    data: str
    labels: str
    targets: str
    attacks: list[str]
    candidates: str


@dataclass(frozen=True)
class DomainSpec:
    name: str
    settings: dict[str, Any]  # These are the fields of the domain's class.

    @staticmethod
    def of(domain: Domain) -> "DomainSpec":
        return DomainSpec(domain.name, {part.name: getattr(domain, part.name) for part in fields(domain)})

    @cached_property
    def domain(self) -> Domain:
        if self.name not in DOMAINS:
            raise InputError(f"The run is on {self.name}, which this jostle does not know. Upgrade jostle to open it.")
        return msgspec.convert(self.settings, DOMAINS[self.name], from_attributes=True)


@dataclass(kw_only=True)
class RunSpec:
    """This is what run.json holds."""

    format_version: Literal[3] = 3
    settings: Settings  # These are as the report shows them.
    identity: Identity
    goal: GoalSpec
    objective: Literal["radius", "smallest"]
    inputs: DomainSpec
    options: ModelOptions
    radii: list[float]
    threat: list[SearchedThreat]
    starts: list[int]  # Each shard starts at one of these inputs, and the last is their number.
    arrays: bool  # Results are numpy arrays.
    labelled: bool
    notes: list[str]
    class_names: list[str]
    class_values: list[Plain]  # These are the labels as the data has them, where they are not indices.
    files: list[str]
    model_content: ModelContent | None = None  # It is None if the model can only be called.

    @property
    def shards(self) -> int:
        return len(self.starts) - 1

    @property
    def domain(self) -> Domain:
        return self.inputs.domain

    def class_value(self, index: int) -> Plain:
        return self.class_values[index] if 0 <= index < len(self.class_values) else index

    @property
    def has_radius(self) -> bool:
        return self.objective == "radius"


@dataclass(frozen=True)
class RadiusFacts:
    measured: dict[str, msgspec.Raw]  # These are by the measurements' names. An unknown one is passed over.
    history: list[StageRun]
    met: set[Need]
    finished: bool


@dataclass(frozen=True)
class ShardFacts:
    """These are in the metadata of a shard's file, beside its tensors."""

    model: ModelState
    radii: list[RadiusFacts]
    attack_names: list[str]
    retried: int
    scratch: Any = None  # It is dropped if this version cannot read it.


@dataclass(frozen=True)
class ThreatFacts:
    kind: str
    settings: dict[str, Any]
