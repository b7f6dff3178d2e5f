"""The declared form of a run folder's files, format 2. docs/run-folder.md describes it.

A change to a name or a type here, or in a type that these hold, is a change of format.
"""

from dataclasses import dataclass
from typing import Literal

from jostle.data.table_codec import Column
from jostle.evaluation.schedule import Schedule
from jostle.evaluation.shard import RadiusState
from jostle.evaluation.thresholds import Thresholds
from jostle.models.content import ModelContent
from jostle.models.options import ModelOptions
from jostle.models.oracle import ModelState
from jostle.report.report import SearchedThreat, Settings
from jostle.runs.stored_goal import GoalSpec
from jostle.threats.constraints import Constraints

Plain = bool | int | float | str


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Fingerprints that must match for a run to go on. That of a model is empty unless it has weights or a file."""

    model: str
    surrogates: list[str]
    data: str
    labels: str
    targets: str
    attacks: list[str]
    candidates: str


@dataclass(kw_only=True)
class RunSpec:
    """run.json."""

    format_version: Literal[2] = 2
    settings: Settings  # as the report shows them
    identity: Identity
    goal: GoalSpec
    options: ModelOptions
    radii: list[float]
    threat: list[SearchedThreat]
    schedule: Schedule | None  # these two are None for a run that began in format 1 and was not resumed
    thresholds: Thresholds | None
    starts: list[int]  # of each shard, and the number of inputs
    arrays: bool  # results are numpy arrays
    byte_scale: bool  # the user's bounds reach past 1
    labelled: bool
    notes: list[str]
    class_names: list[str]
    class_values: list[Plain]  # where labels are not indices
    label: str | None  # the name of a table's label column
    files: list[str]
    table: list[Column] | None
    minimises: bool = False
    model_content: ModelContent | None = None  # None if the model can only be called, or the run is from before this
    off_the_grid: bool = False  # the data has 8 bits, and the search went between its levels

    @property
    def shards(self) -> int:
        return len(self.starts) - 1


@dataclass(frozen=True)
class ShardFacts:
    """In the metadata of a shard's file, beside its tensors."""

    model: ModelState
    radii: list[RadiusState]
    finders: list[str]
    retried: int


@dataclass(frozen=True)
class ThreatFacts:
    kind: str
    norm: str
    dtype: str
    constraints: Constraints | None = None  # between a table's columns
