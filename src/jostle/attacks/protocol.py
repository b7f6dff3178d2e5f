"""An attack is a generator that yields points and is sent their scores. These are the types that it works with."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TypeVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.errors import InputError
from jostle.goals import Aim
from jostle.spaces import NORMS, Ball
from jostle.streams import Streams

Loss = Callable[[Tensor, Tensor], Tensor]  # It takes scores, and the rows of the cohort that they belong to.
_PAST = 3e-4  # A point counts as just past the boundary at this share of the clean margin.
_IDLE_STEPS = 3  # A few finished inputs stay in a cohort for so many steps, since removing them copies its state.


def labels_alone(scores: Tensor) -> bool:
    """Return true if rows of scores differ in nothing but which class won."""
    ranked = scores.sort(1).values
    return bool((ranked == ranked[:1]).all())


@dataclass(frozen=True)
class Candidate:
    """A candidate has one point for each input. It is projected, scored, and kept if it is the best so far."""

    points: Tensor
    loss: Loss | None = None  # If given, the reply holds its gradient.
    only: Tensor | None = None  # If given, only these inputs are asked about.
    softness: float = 0.0  # For the gradient alone, ReLUs get the slope of a softplus this wide.


@dataclass(frozen=True)
class Probe:
    """A probe has points shaped (inputs, count, ...), which may lie outside the ball. The engine may overwrite them."""

    points: Tensor
    only: Tensor | None = None
    loss: Loss | None = None  # A loss needs a count of 1.
    softness: float = 0.0


@dataclass(frozen=True)
class Reply:
    """`valid` is false for an input that was not asked about or had no usable reply. Its margin is then -inf."""

    points: Tensor  # These are the points as the model saw them.
    scores: Tensor
    margin: Tensor
    valid: Tensor
    loss: Tensor
    gradient: Tensor
    guide: Tensor  # The gradient is of these scores, which are not always the model's own.


Search = Generator[Candidate | Probe, Reply, None]


class State:
    """An attack declares what it keeps between steps in a subclass, and hands it to `Cohort.track`.

    Every public tensor in it has a row for each input, and loses the rows of the inputs that leave the cohort.
    A tensor whose name begins with an underscore belongs to the whole cohort, and is left alone.
    """


_State = TypeVar("_State", bound=State)


class Cohort:
    """A cohort is a group of inputs that take the same steps together.

    Finished inputs are removed at the top of a `steps()` loop, so whatever outlives a step must lose their rows too.
    Keep it in a tracked `State`, or in `state`, which takes any attribute and holds what the engine supplies.
    """

    def __init__(
        self, *, region: Ball, labels: Tensor, aim: Aim, random: Streams, rows: Tensor, index: Tensor, budget: int
    ) -> None:
        self.region, self.labels, self.aim, self.random = region, labels, aim, random
        self.index = index  # This is each input's place in the whole data.
        self.rows = rows  # These are the inputs' rows in the engine's records.
        self.budget = budget  # An input may have so many queries from this attack, which can plan by that.
        self.noisy = False  # It is true once the model has been seen to answer at random.
        self.minimising = False  # If true, there is no radius, and the nearest point that fools the model is kept.
        # Given the engine's rows, points and a loss, this returns the surrogates' gradient. It costs no queries.
        self.guide: Callable[[Tensor, Tensor, Loss], Tensor] | None = None
        self.best_points = region.clean  # This is the engine's record, which `rows` points into.
        self.live = torch.ones_like(rows, dtype=torch.bool)
        self.live_count = len(rows)
        self.state = SimpleNamespace()
        self._tracked = WeakValueDictionary[int, State]()

    def __len__(self) -> int:
        return self.rows.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """This is the shape of one input."""
        return tuple(self.region.clean.shape[1:])

    @property
    def clean_scores(self) -> Tensor:
        scores: Tensor = self.state.clean_scores
        return scores

    def track(self, state: _State) -> _State:
        """Remove finished inputs from this state too, for as long as the attack holds on to it."""
        self._tracked[id(state)] = state
        return state

    def margin(self, scores: Tensor, rows: Tensor) -> Tensor:
        """Return a loss that is positive exactly where the model is fooled."""
        return self.aim.margin(scores, self.labels[rows])

    def log_odds(self, scores: Tensor, rows: Tensor) -> Tensor:
        """Return a smooth loss that has the direction of cross-entropy."""
        return self.aim.log_odds(scores, self.labels[rows])

    def margin_to_aim_for(self) -> Tensor:
        """Return a margin that is just past the boundary, but clear of the model's rounding."""
        return torch.maximum(2 * self.state.rounding, _PAST * self.aim.margin(self.clean_scores, self.labels).abs())

    def require_fitting(self, yielded: object) -> None:
        if not isinstance(yielded, Candidate | Probe):
            raise InputError(
                f"An attack yielded a {type(yielded).__name__}. Wrap the points: jostle.Candidate(points)."
            )
        shape = one_each = yielded.points.shape
        if isinstance(yielded, Probe):
            one_each = shape[:1] + shape[2:]
        if isinstance(yielded, Probe) and yielded.loss is not None and shape[1] != 1:
            raise InputError(f"An attack yielded a Probe with a loss and {shape[1]} points for each input. Give one.")
        if one_each != self.region.clean.shape:
            raise InputError(
                f"An attack yielded points of shape {tuple(shape)} for inputs of shape "
                f"{tuple(self.region.clean.shape)}. Finished inputs leave the cohort, so keep whatever outlives a step "
                "in cohort.state, and read cohort.region afresh."
            )

    def best(self) -> Tensor:
        """Return each input's best point from all attacks so far."""
        return self.best_points[self.rows].to(self.region.clean.dtype).view_as(self.region.clean)

    def random_point(self) -> Tensor:
        return self.region.pull_in(self.region.clean + self.region.random_offset(self.random))

    def steps(self, count: int | None = None) -> Iterator[int]:
        idle = 0  # Finished inputs have been carried along for so many steps.
        for step in itertools.count() if count is None else range(count):
            if 0 < self.live_count < (size := len(self)):
                idle += 1
                if self.live_count <= 0.9 * size or idle > _IDLE_STEPS:
                    self._shrink()
                    idle = 0
            yield step

    def give_up(self, hopeless: Tensor) -> None:
        self.live = self.live & ~hopeless

    def _shrink(self) -> None:
        kept = self.live.nonzero()[:, 0]
        if not len(kept):
            return
        self.random.keep(kept)
        self.region = self.region[kept]
        own = self.labels, self.live, self.rows, self.index
        self.labels, self.live, self.rows, self.index = (values.index_select(0, kept) for values in own)
        for state in (self.state, *self._tracked.values()):
            for name, value in vars(state).items():
                is_shared = isinstance(state, State) and name.startswith("_")
                if isinstance(value, Tensor) and value.ndim and not is_shared:
                    setattr(state, name, value.index_select(0, kept))


ScoreLoss = Callable[[Reply, Cohort], Tensor]  # An attack by scores raises this value.


@dataclass(frozen=True)
class Method:
    """A method is an attack with its settings. `jostle.method` makes one."""

    search: Callable[..., Search]
    name: str = ""
    settings: Mapping[str, object] = field(default_factory=dict)  # These are the ones that the user gave.
    balls: tuple[type[Ball], ...] | None = None  # If given, it works only in balls of these types.
    # Given the number of values in an input, this returns how many arrays of that size a step needs. It sizes cohorts.
    footprint: Callable[[int], float] = lambda values: 1
    most_inputs: int = 2**16  # One cohort holds no more.
    finds_nearest: bool = False  # With no radius, it closes in by itself. Others are run at one radius after another.
    uses_surrogates: bool = False
    only_successes: bool = False  # If true, the caller has no use for a point that came close, which saves work.
    then: "Method | None" = None  # This attack takes over the inputs that the first gives up on.

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in self.settings.items())})"

    @property
    def function(self) -> Callable[..., Search]:
        """This is the search without its settings."""
        return getattr(self.search, "func", self.search)

    def works_in(self, norm: str) -> bool:
        return self.balls is None or (norm in NORMS and issubclass(NORMS[norm], self.balls))

    def require_norm(self, norm: str) -> None:
        if not self.works_in(norm):
            norms = " and ".join(filter(self.works_in, NORMS))
            raise InputError(f"The attack {self.name!r} works in {norms}, not {norm}. Use 'auto'.")


def where(chosen: Tensor, these: Tensor, others: Tensor) -> Tensor:
    """Do as `torch.where` for finite values, with `chosen` on the first axis. It is exact, and far faster on a CPU."""
    return torch.lerp(others, these, spread_over(chosen, these).to(these.dtype))
