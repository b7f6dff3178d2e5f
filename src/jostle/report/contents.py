"""What report.json holds."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

from jostle.evaluation.figures import Figures
from jostle.problem.wording import SearchedThreat

FORMAT_VERSION = 3  # This is the version of report.json, and of every other file in a run folder.


class Settings(TypedDict, total=False):
    model: str
    data: str | None
    inputs: int
    shape: list[int]
    norm: str
    eps: list[str]
    bounds: str
    mean: list[float] | None
    std: list[float] | None
    grid: bool
    targeted: bool
    effort: str
    budget: int
    seed: int
    batch_size: int | None
    surrogates: list[str]
    versions: dict[str, str]
    attacks: list[str]
    prove: bool | float
    sample: list[int]
    unsampled_classes: list[str]
    goal: str
    output: str


class _SinceOffTheGrid(TypedDict, total=False):
    inputs: list[int]  # Where examples had to be rounded to 8 bits, those of these inputs survived.


class Written(_SinceOffTheGrid):
    path: str
    written: int
    rejected: int


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Contents(Figures):
    threat: list[SearchedThreat] = field(default_factory=list)
    changed_columns: dict[str, int] | None
    changes: dict[int, str] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    predicted: Any = field(default_factory=list)
    examples: Written | None
    settings: Settings
    notes: list[str]
