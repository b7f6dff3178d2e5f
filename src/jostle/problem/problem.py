"""A model, data, threats and a goal that are known to fit each other, and the domain that they belong to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from jostle.attacks.protocol import Method
from jostle.data.source import Source
from jostle.engine.objectives import Objective, WithinRadius
from jostle.evaluation.shard import Batch
from jostle.evaluation.stage import Strategy, Work
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.goals import Goal
from jostle.models.card import Card
from jostle.models.options import ModelOptions
from jostle.problem.example_files import ExampleFiles
from jostle.problem.options import Options
from jostle.problem.wording import SearchedThreat, Wording
from jostle.threats import Threat


class Panel(NamedTuple):
    """A panel of the gallery shows either a PNG address or the points of a line."""

    role: str
    png: str = ""
    line: str = ""


@dataclass(frozen=True)
class Labelling:
    """This is what it takes to say whether the model's answers on clean inputs are right."""

    goal: Goal
    truth: Callable[[Source], Tensor | None]


class ScannedThreat(NamedTuple):
    """This is one row of a scan."""

    name: str
    title: str
    group: str  # Rows are ranked within their group, under this heading.
    build: Callable[[], "Problem"]  # It raises an InputError if the threat does not suit the model or the options.


BuildProblem = Callable[..., "Problem"]  # It builds a problem again, with some of the threat's options changed.


@dataclass(frozen=True)
class Domain(ABC):
    """A domain holds all that is particular to one kind of input. Run folders store its fields as JSON."""

    name: ClassVar[str]
    threats: ClassVar[tuple[type[Threat], ...]]  # Run folders may hold threats of these kinds for it.

    # Building a problem

    @classmethod
    @abstractmethod
    def read(cls, x: Any, card: Card, options: Options) -> Any:
        """Open the user's data, or return None if it is not in a form that this domain reads."""

    @classmethod
    @abstractmethod
    def claims(cls, data: Any, card: Card, options: Options) -> bool:
        """Return true if data that some domain has opened belongs to this one."""

    @classmethod
    @abstractmethod
    def problem(cls, model: Any, data: Any, x: Any, options: Options, labelling: Labelling) -> "Problem":
        """Bring the model and the data together, and refuse any option that cannot take effect."""

    @abstractmethod
    def candidates(self, given: Any, problem: "Problem") -> Sequence[Tensor]:
        """Return the sets of points, each with one for every input, in something that another tool found."""

    def require_searchable(self, threat: Threat, x: Tensor, start: int) -> None:
        """Refuse inputs that the threat does not fit. `x` holds the inputs from position `start` on."""
        threat.require_valid(x, start)

    def sample_of(self, given: Any, taken: Tensor) -> Any:
        """Return as much of the user's own x as the results for a sample of it need."""
        return given

    @property
    def identity(self) -> object:
        """This goes into the data's fingerprint, beside the values."""
        return None

    @abstractmethod
    def scanned(self, problem: "Problem", build: BuildProblem) -> list[ScannedThreat]:
        """Return each threat that may suit these inputs. `problem` is the one that the user's options give."""

    def mild_change(self, problem: "Problem") -> float | None:
        """Return the size of change at which a scan ranks this problem's threat, or None for its whole range."""
        return None

    # Running it

    @abstractmethod
    def strategy(self, threat: Threat, options: StrategyOptions) -> Strategy: ...

    def own_attack(self, method: Method) -> Work | None:
        """Return the search that `attack` runs in place of a method, if methods cannot search this domain's points."""
        return None

    @abstractmethod
    def adapted(self, model: Any, example: Tensor, options: ModelOptions) -> Any:
        """Return the model as the run called it, for `verify`."""

    def obstacle_to_resuming(self, earlier_settings: Mapping[str, Any]) -> str | None:
        """Name a difference from a stored run that would explain all its other differences."""
        return None

    # Reporting on it

    @abstractmethod
    def wording(self, name: str) -> type[Wording]:
        """Return the wording for a threat of this name."""

    @abstractmethod
    def settings(self, threat: Threat, options: ModelOptions) -> dict[str, Any]:
        """Return the `bounds`, `mean`, `std` and `grid` of the report's settings."""

    def searched(self, problem: "Problem") -> list[SearchedThreat]:
        """Describe the threat at each radius."""
        return problem.searched

    def as_given(self, inputs: Any, given: Any) -> Any:
        """Return inputs, as a tensor or an array, in the form of the user's own x."""
        return inputs

    def changes_in_words(self, threat: Threat, searched: SearchedThreat, clean: Tensor, points: Tensor) -> list[str]:
        """Say what each example changed, or return nothing if that cannot be put in words."""
        return []

    def changed_columns(self, changed: Iterable[Tensor]) -> dict[str, int] | None:
        """Count the examples that changed each value, if values have names. `changed` has a mask for each shard."""
        return None

    def panels(self, threat: Threat, clean: Tensor, example: Tensor) -> list[Panel]:
        """Return what the gallery shows of an example, or nothing if there is no gallery."""
        return []

    @abstractmethod
    def example_files(self, folder: Path, problem: "Problem") -> ExampleFiles: ...


@dataclass(frozen=True, kw_only=True)
class Problem:
    model: Any
    source: Source
    domain: Domain
    threats: tuple[Threat, ...]  # There is one for each radius, smallest first.
    options: ModelOptions
    objective: Objective = field(default_factory=WithinRadius)
    goal: Goal = field(default_factory=Goal)
    labels: Tensor | None = None
    targets: Tensor | None = None
    candidates: Tensor | None = None  # The shape is (inputs, count, ...).

    # The rest is for the report.
    given: Any = None  # This is the user's own x.
    data_name: str | None = None
    sample: list[int] | None = None  # If only some inputs were taken, these are their places in the whole data.
    unsampled_classes: list[str] | None = None  # The sample has no input of these classes.
    radii: list[float] = field(default_factory=list)  # These have an entry for each threat.
    radius_names: list[str] = field(default_factory=list)
    searched: list[SearchedThreat] = field(default_factory=list)
    class_names: tuple[str, ...] = ()
    class_values: tuple[Any, ...] = ()  # These are the labels as the data has them, where they are not indices.
    notes: list[str] = field(default_factory=list)

    def batch(self, starts: list[int], number: int, x: Tensor | None = None) -> Batch:
        """`x` holds the shard's inputs, if they have been read already."""
        span = slice(starts[number], starts[number + 1])
        truth, targets, candidates = (
            None if part is None else part[span] for part in (self.labels, self.targets, self.candidates)
        )
        x = self.source.read(span.start, span.stop) if x is None else x
        return Batch(number, span.start, x, truth, targets, candidates)
