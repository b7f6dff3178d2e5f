"""The state of one group of inputs. It is all that a run needs to store, or to send to a worker."""

import copy
from dataclasses import dataclass, field, replace
from enum import Enum

from torch import Tensor

from jostle.engine.outcomes import Outcomes
from jostle.evaluation.measurements import Measurements
from jostle.models.oracle import ModelState


class Need(Enum):
    """A search that the measurements may call for, beyond the model's own gradient."""

    BPDA = "bpda"
    MEMBERS = "members"
    SCORES = "scores"
    LABELS = "labels"


@dataclass(frozen=True)
class Batch:
    """A shard's data."""

    number: int
    start: int  # of its first input, in the whole data
    x: Tensor
    truth: Tensor | None
    targets: Tensor | None
    candidates: Tensor | None = None  # (inputs, count, ...), with NaN where an input has none


@dataclass(frozen=True)
class StageRun:
    name: str
    reason: str = ""
    inputs: int = 0  # that it spent queries on
    broken: int = 0
    queries: int = 0
    version: str = ""  # of jostle


@dataclass
class RadiusState:
    measurements: Measurements
    history: list[StageRun] = field(default_factory=list)
    met: set[Need] = field(default_factory=set)  # the needs that were known when it finished
    finished: bool = False


@dataclass
class Witnesses:
    """Replies that tell this model from another, where its scores at clean inputs cannot."""

    seeded_scores: Tensor | None = None  # of a random model, for the first inputs, under a fixed seed
    boundary_points: Tensor | None = None  # for a model of labels: pairs on the two sides of its decision boundary
    boundary_owners: Tensor | None = None
    boundary_winners: Tensor | None = None


@dataclass
class Shard:
    outcomes: Outcomes
    model: ModelState
    broken_inputs: Tensor  # the clean inputs of `outcomes.broken`, so that examples can be verified without the data
    radii: list[RadiusState] = field(default_factory=list)  # for each that was begun
    witnesses: Witnesses = field(default_factory=Witnesses)  # on the CPU
    retried: int = 0  # rows that a served model was sent again

    def finished(self, radius: int) -> bool:
        return radius < len(self.radii) and self.radii[radius].finished

    def copy_to(self, device: object) -> "Shard":
        def moved(values: Tensor) -> Tensor:
            return values.to(str(device), copy=True)

        return Shard(
            outcomes=self.outcomes.mapped(moved),
            model=copy.deepcopy(self.model),
            broken_inputs=moved(self.broken_inputs),
            radii=copy.deepcopy(self.radii),
            witnesses=replace(self.witnesses),
            retried=self.retried,
        )

    def summary(self) -> "Shard":
        """Without the bulky tensors."""
        outcomes = self.outcomes.summary()
        return replace(self, outcomes=outcomes, broken_inputs=outcomes.best, witnesses=Witnesses())
