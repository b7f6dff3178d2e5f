"""What an attack sees. It is a generator: it yields points and is sent their scores."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.errors import InputError
from jostle.goals import Aim
from jostle.spaces import Ball
from jostle.streams import Streams


def labels_alone(scores: Tensor) -> bool:
    """Whether rows of scores differ in nothing but which class won."""
    ranked = scores.sort(1).values
    return bool((ranked == ranked[:1]).all())


@dataclass(frozen=True)
class Candidate:
    """One point for each input, to be projected into the region, scored, and kept if it is the best so far."""

    points: Tensor
    loss: Callable[[Tensor, Tensor], Tensor] | None = None  # of (scores, cohort rows); asks for its gradient
    only: Tensor | None = None  # the inputs to ask about, if not all
    softness: float = 0.0  # for the gradient, ReLUs get the slope of a softplus this wide. The scores are unchanged


@dataclass(frozen=True)
class Probe:
    """Points shaped (inputs, count, ...) that may lie outside the ball. The engine may overwrite them."""

    points: Tensor
    only: Tensor | None = None
    loss: Callable[[Tensor, Tensor], Tensor] | None = None  # as for a candidate, with one point for each input
    softness: float = 0.0

    @staticmethod
    def around(point: Tensor, signs: Tensor, size: Tensor) -> "Probe":
        """The points ahead, then the points behind."""
        count = signs.shape[1]
        points = point.new_empty(len(point), 2 * count, *point.shape[1:])
        torch.addcmul(point[:, None], signs, size[:, None], out=points[:, :count])
        torch.addcmul(point[:, None], signs, size[:, None], value=-1, out=points[:, count:])
        return Probe(points)


@dataclass(frozen=True)
class Reply:
    """Where `valid` is false (not asked, finished, or an unusable reply), margin is -inf and the rest is zero."""

    points: Tensor  # as the model saw them
    scores: Tensor
    margin: Tensor
    valid: Tensor
    loss: Tensor
    gradient: Tensor
    guide: Tensor  # the scores that the gradient is of, which are not always the model's own


Search = Generator[Candidate | Probe, Reply, None]

# For some of the engine's rows: the gradient of a loss at some points, through the surrogates. It costs no queries.
Guide = Callable[[Tensor, Tensor, Callable[[Tensor, Tensor], Tensor]], Tensor]


class Cohort:
    """Inputs that take the same steps together.

    Finished inputs are removed at the top of a `steps()` loop. Whatever must outlive one step goes in `state`,
    whose tensors have a row for each input and lose those rows too.
    """

    def __init__(
        self, *, region: Ball, labels: Tensor, aim: Aim, random: Streams, rows: Tensor, index: Tensor, budget: int
    ) -> None:
        self.region, self.labels, self.aim, self.random = region, labels, aim, random
        self.index = index  # of each input in the whole data
        self.rows = rows  # the engine's names for the inputs
        self.budget = budget  # the most queries an input may have from this attack, to plan a schedule by
        self.noisy = False  # whether the model has been seen to answer at random
        self.minimising = False  # there is no radius: the nearest point that fools the model is kept, probe or not
        self.guide: Guide | None = None
        self.best_points = region.clean  # the engine's record, by its names for the inputs
        self.live = torch.ones_like(rows, dtype=torch.bool)
        self.live_count = len(rows)
        self.state = SimpleNamespace()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input."""
        return tuple(self.region.clean.shape[1:])

    def margin(self, scores: Tensor, rows: Tensor) -> Tensor:
        """A loss that is positive exactly where the model is fooled."""
        return self.aim.margin(scores, self.labels[rows])

    def log_odds(self, scores: Tensor, rows: Tensor) -> Tensor:
        """A smooth loss, in the direction of cross-entropy."""
        return self.aim.log_odds(scores, self.labels[rows])

    def require_fitting(self, yielded: object) -> None:
        if not isinstance(yielded, Candidate | Probe):
            raise InputError(
                f"An attack yielded a {type(yielded).__name__}. Wrap the points: jostle.Candidate(points)."
            )
        shape = yielded.points.shape
        if isinstance(yielded, Probe) and yielded.loss is not None and shape[1] != 1:
            raise InputError(f"An attack yielded a Probe with a loss and {shape[1]} points for each input. Give one.")
        if (shape[0], *shape[1 + isinstance(yielded, Probe) :]) != self.region.clean.shape:
            raise InputError(
                f"An attack yielded points of shape {tuple(shape)} for inputs of shape "
                f"{tuple(self.region.clean.shape)}. Finished inputs leave the cohort, so keep whatever outlives a step "
                "in cohort.state, and read cohort.region afresh."
            )

    def best(self) -> Tensor:
        """The closest that any attack has come, for each input."""
        return self.best_points[self.rows].to(self.region.clean.dtype).view_as(self.region.clean)

    def steps(self, count: int | None = None) -> Iterator[int]:
        for step in itertools.count() if count is None else range(count):
            if 0 < self.live_count <= 0.9 * len(self):  # copying the state for each departure would cost more
                self._shrink()
            yield step

    def give_up(self, hopeless: Tensor) -> None:
        self.live = self.live & ~hopeless

    def _shrink(self) -> None:
        kept = self.live.nonzero()[:, 0]
        if not len(kept):
            return
        self.random.keep(kept)
        self.region = self.region[kept]
        self.labels, self.live = self.labels[kept], self.live[kept]
        self.rows, self.index = self.rows[kept], self.index[kept]
        for name, value in vars(self.state).items():
            setattr(self.state, name, value[kept] if isinstance(value, Tensor) and value.ndim else value)


@dataclass(frozen=True)
class Method:
    """An attack with its settings. `jostle.method` makes one."""

    search: Callable[..., Search]  # of a cohort
    name: str = ""
    settings: Mapping[str, object] = field(default_factory=dict)  # those that the user gave
    norms: tuple[str, ...] | None = None  # that it works in, if not all
    footprint: Callable[[int], float] = lambda values: 1  # input-sized arrays for an input and step: it sizes cohorts
    most_inputs: int = 2**16  # in one cohort
    finds_nearest: bool = False  # With no radius, it closes in by itself. Others are run at one radius after another.
    uses_surrogates: bool = False
    then: "Method | None" = None  # takes over the inputs that this attack gives up on

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{key}={value!r}' for key, value in self.settings.items())})"

    def require_norm(self, norm: str) -> None:
        if self.norms is not None and norm not in self.norms:
            raise InputError(f"The attack {self.name!r} works in {' and '.join(self.norms)}, not {norm}. Use 'auto'.")


def where(chosen: Tensor, these: Tensor, others: Tensor) -> Tensor:
    """`torch.where` for finite values, with `chosen` aligned on the first axis. Exact, and far faster on a CPU."""
    return torch.lerp(others, these, spread_over(chosen, these).to(these.dtype))
