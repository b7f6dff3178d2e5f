"""A model, data, threats and a goal that are known to fit each other."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from jostle.data.source import Source
from jostle.data.table_codec import TableCodec
from jostle.data.table_threat import ColumnLimits
from jostle.evaluation.shard import Batch
from jostle.goals import Goal
from jostle.models.options import ModelOptions
from jostle.threats import Threat


@dataclass(frozen=True, kw_only=True)
class Problem:
    model: Any
    source: Source
    threats: tuple[Threat, ...]
    options: ModelOptions
    minimises: bool = False  # no radius was given, and the one threat holds all that the bounds allow
    goal: Goal = field(default_factory=Goal)
    labels: Tensor | None = None
    targets: Tensor | None = None
    candidates: Tensor | None = None  # (inputs, count, ...)

    # For the report
    given: Any = None  # the user's own x
    data_name: str | None = None
    sample: list[int] | None = None  # the inputs' places in the whole data, if only some were taken
    unsampled_classes: list[str] | None = None  # those of which the sample has no input, if there are labels
    radii: list[float] = field(default_factory=list)  # one number for each threat
    radius_names: list[str] = field(default_factory=list)
    class_names: tuple[str, ...] = ()
    class_values: tuple[Any, ...] = ()  # where labels are not indices
    table: TableCodec | None = None
    columns: list[list[ColumnLimits]] = field(default_factory=list)  # of a table: one list for each radius
    label: str | None = None  # the name of a table's label column
    byte_scale: bool = False  # the user's bounds reach past 1
    off_the_grid: bool = False  # the data has 8 bits, and the search goes between its levels
    notes: list[str] = field(default_factory=list)

    def batch(self, starts: list[int], number: int, x: Tensor | None = None) -> Batch:
        """`x` holds the shard's inputs, if they have been read already."""
        span = slice(starts[number], starts[number + 1])
        truth, targets, candidates = (
            None if part is None else part[span] for part in (self.labels, self.targets, self.candidates)
        )
        x = self.source.read(span.start, span.stop) if x is None else x
        return Batch(number, span.start, x, truth, targets, candidates)
