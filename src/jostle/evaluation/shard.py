"""The state of one group of inputs. It is all that a run needs to store, or to send to a worker."""

import copy
from dataclasses import dataclass, field, replace
from enum import Enum

from torch import Tensor

from jostle.engine.outcomes import Outcomes
from jostle.evaluation.measurements import Measurements, pool
from jostle.models.oracle import ModelState


class Need(Enum):
    """The measurements may call for these searches, beyond the one by the model's own gradient."""

    BPDA = "bpda"
    MEMBERS = "members"
    SCORES = "scores"
    LABELS = "labels"


@dataclass(frozen=True)
class Batch:
    """A batch holds a shard's data."""

    number: int
    start: int  # This is the place of its first input in the whole data.
    x: Tensor
    truth: Tensor | None
    targets: Tensor | None
    candidates: Tensor | None = None  # The shape is (inputs, count, ...), with NaN where an input has none.


@dataclass(frozen=True)
class StageRun:
    name: str
    reason: str = ""
    inputs: int = 0  # It spent queries on so many.
    broken: int = 0
    queries: int = 0
    version: str = ""  # This version of jostle ran it.


@dataclass
class SearchNotes:
    """Stages leave these for later ones. No result depends on them, so a run can go on without them."""

    is_nearly_linear: bool = False  # If true, a stronger run added little to what plain PGD had gained.
    # In these wide rounds of a family, an input leapt closer.
    restart_leaps: dict[str, set[int]] = field(default_factory=dict)
    score_budget: int = 0  # Each input gets so many queries in the search by scores.
    score_halfway: int = 0  # An input has had so many queries when half of those are spent.


@dataclass
class RadiusState:
    measured: Measurements = field(default_factory=Measurements)
    history: list[StageRun] = field(default_factory=list)
    met: set[Need] = field(default_factory=set)  # These needs were known when it finished.
    finished: bool = False
    notes: SearchNotes = field(default_factory=SearchNotes)

    def copied(self) -> "RadiusState":
        """A run copies this after every stage, which `deepcopy` would make slow."""
        measured = pool([self.measured])
        return RadiusState(measured, list(self.history), set(self.met), self.finished, copy.deepcopy(self.notes))


@dataclass
class Witnesses:
    """These replies tell this model from another, where its scores at clean inputs cannot."""

    seeded_scores: Tensor | None = None  # A random model gave these for the first inputs, under a fixed seed.
    boundary_points: Tensor | None = None  # These pairs lie on the two sides of a model of labels' boundary.
    boundary_owners: Tensor | None = None
    boundary_winners: Tensor | None = None


@dataclass
class Shard:
    outcomes: Outcomes
    model: ModelState
    broken_inputs: Tensor  # With the clean inputs of `outcomes.broken`, examples can be verified without the data.
    radii: list[RadiusState] = field(default_factory=list)  # There is one for each radius that was begun.
    witnesses: Witnesses = field(default_factory=Witnesses)  # These stay on the CPU.
    retried: int = 0  # A served model was sent so many rows again.
    applied: Tensor | None = (
        None  # This is what the model is given for each best point, unless that is the point itself.
    )

    @property
    def adversarial(self) -> Tensor:
        return self.outcomes.best if self.applied is None else self.applied

    def finished(self, radius: int) -> bool:
        return radius < len(self.radii) and self.radii[radius].finished

    def copy_to(self, device: object) -> "Shard":
        def moved(values: Tensor) -> Tensor:
            return values.to(str(device), copy=True)

        return Shard(
            outcomes=self.outcomes.mapped(moved),
            model=copy.deepcopy(self.model),
            broken_inputs=moved(self.broken_inputs),
            radii=[state.copied() for state in self.radii],
            witnesses=replace(self.witnesses),
            retried=self.retried,
            applied=None if self.applied is None else moved(self.applied),
        )

    def summary(self) -> "Shard":
        """Return a copy without the bulky tensors."""
        outcomes = self.outcomes.summary()
        return replace(self, outcomes=outcomes, broken_inputs=outcomes.best, witnesses=Witnesses(), applied=None)
