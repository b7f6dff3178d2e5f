"""A model, data and threats that are known to fit each other."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from jostle.data.source import Source
from jostle.data.table_codec import TableCodec
from jostle.data.table_threat import ColumnLimits
from jostle.models.options import ModelOptions
from jostle.threat import Threat


@dataclass(frozen=True)
class Question:
    """The keywords that `attack` and `evaluate` share, as the user gave them."""

    radii: list[Any]
    norm: str
    bounds: Any
    mask: Any
    target: Any
    mean: Any
    std: Any
    levels: int | None
    features: Any
    label: str | None
    class_names: Any
    options: ModelOptions


@dataclass(frozen=True)
class Problem:
    model: Any
    source: Source
    threats: tuple[Threat, ...]
    radii: list[float]  # one number for each threat, to show
    radius_names: list[str]
    labels: Tensor | None = None
    targets: Tensor | None = None
    class_names: tuple[str, ...] = ()
    class_values: tuple[Any, ...] = ()  # where labels are not indices
    table: TableCodec | None = None
    columns: list[list[ColumnLimits]] = field(default_factory=list)  # of a table: one list for each radius
    label: str | None = None  # the name of a table's label column
    options: ModelOptions = field(default_factory=ModelOptions)
    wide: bool = False  # the user's bounds reach past 1
    notes: list[str] = field(default_factory=list)
