"""One record for each input: where it stands, what it has cost, and the best point found for it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.goals.aim import leads

NOBODY = -1  # in `finder` and `broken_at`


class Status(IntEnum):
    """Run folders store these numbers."""

    OPEN = 0  # it has outlasted every attack so far
    WRONG = 1  # the clean input needs no attack
    BROKEN = 2
    PROVED = 3  # robust at the radius in hand
    ERROR = 4  # the reply for the clean input was unusable
    LEFT_OUT = 5  # its true class is the target
    BREAKS_RULES = 6  # a table's row that does so as it is. It is not attacked, and not robust


@dataclass
class Outcomes:
    """Every tensor has a row for each input. Scores and margins are as the goal has attacks see them."""

    index: Tensor  # in the whole data
    truth: Tensor
    reference: Tensor  # the truth, or the target
    labels: Tensor  # the column of the scores to leave, or to reach
    status: Tensor
    clean_scores: Tensor
    clean_right: Tensor  # the chance of a right answer to the clean input: 0 or 1, unless the model is random
    clean_abstained: Tensor  # the chance of no answer to it
    best: Tensor  # the verified example, or else the point that came closest
    margin: Tensor  # at `best`
    answer: Tensor  # the highest column at `best`
    lead: Tensor  # (inputs, classes): the most that each class has led the label by, in the ball
    distance: Tensor  # of the verified example, in the units of eps; infinite if there is none
    safe_distance: Tensor  # within which there is proved to be none
    proved_radii: Tensor  # how many of the radii, from the smallest, it is proved robust at
    accuracy: Tensor  # (inputs, radii): the chance that the model is not fooled at `best`
    broken_at: Tensor  # the position of the radius
    wavered_at: Tensor  # the position of the first radius with a point that fooled the model in some batches only
    finder: Tensor  # a position in `finders`
    found_after: Tensor  # queries
    queries: Tensor  # of attacks and their verification
    checks: Tensor  # further queries, that watch for a change in the model or check a written file
    errors: Tensor  # queries whose reply was unusable
    finders: list[str] = field(default_factory=list)

    @staticmethod
    def blank(index: Tensor, x: Tensor, radii: int) -> "Outcomes":
        """Before the model has been asked anything."""

        def filled(value: float, dtype: torch.dtype = torch.long, *shape: int) -> Tensor:
            return torch.full((len(index), *shape), value, dtype=dtype, device=x.device)

        return Outcomes(
            index=index.to(x.device),
            truth=filled(NOBODY),
            reference=filled(NOBODY),
            labels=filled(0),
            status=filled(Status.ERROR),
            clean_scores=filled(math.nan, torch.float32, 2),
            clean_right=filled(0, torch.float32),
            clean_abstained=filled(0, torch.float32),
            best=x.clone(),
            margin=filled(-math.inf, torch.float32),
            answer=filled(0),
            lead=filled(-math.inf, torch.float32, 2),
            distance=filled(math.inf, torch.float64),
            safe_distance=filled(0, torch.float64),
            proved_radii=filled(0),
            accuracy=filled(0, torch.float32, radii),
            broken_at=filled(NOBODY),
            wavered_at=filled(NOBODY),
            finder=filled(NOBODY),
            found_after=filled(0),
            queries=filled(0),
            checks=filled(0),
            errors=filled(0),
        )

    def __len__(self) -> int:
        return len(self.index)

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        return ((part.name, getattr(self, part.name)) for part in fields(self) if part.name != "finders")

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Outcomes":
        return Outcomes(**{name: change(values) for name, values in self.tensors()}, finders=list(self.finders))

    def summary(self) -> "Outcomes":
        """Without the tensors that grow with the size of an input or the number of classes."""
        nothing = self.margin.new_empty(0)
        return replace(self, best=nothing, clean_scores=nothing, lead=nothing)

    @property
    def usable(self) -> Tensor:
        return self.status != Status.ERROR

    @property
    def fooled(self) -> Tensor:
        return (self.status == Status.WRONG) | (self.status == Status.BROKEN)

    @property
    def survivors(self) -> Tensor:
        return self.rows_with(Status.OPEN)

    @property
    def broken(self) -> Tensor:
        return self.rows_with(Status.BROKEN)

    def rows_with(self, status: Status) -> Tensor:
        return (self.status == status).nonzero()[:, 0]

    def found_by(self, finder: str) -> Tensor:
        position = self.finders.index(finder) if finder in self.finders else len(self.finders)
        return (self.finder == position) & (self.status == Status.BROKEN)

    def begin_radius(self) -> None:
        """What held at a smaller radius is open again."""
        self.status[self.status == Status.PROVED] = Status.OPEN

    def mark_broken(self, rows: Tensor, finder: str, radius: int, distance: Tensor) -> None:
        if not len(rows):
            return
        self.finders += [finder] * (finder not in self.finders)
        self.status[rows] = Status.BROKEN
        self.finder[rows] = self.finders.index(finder)
        self.broken_at[rows] = radius
        self.found_after[rows] = self.queries[rows]
        self.distance[rows] = distance

    def mark_wavering(self, rows: Tensor, radius: int) -> None:
        """Record that an allowed point fooled the model in one batch, and not in another."""
        self.wavered_at[rows[~self.wavered_within(radius)[rows]]] = radius

    def wavered_within(self, radius: int) -> Tensor:
        return (self.wavered_at != NOBODY) & (self.wavered_at <= radius)

    def mark_proved(self, rows: Tensor, radius: int, distance: Tensor) -> None:
        """One that is also broken stays so, and the checks then report the contradiction."""
        self.proved_radii[rows], self.safe_distance[rows] = radius + 1, distance
        self.status[rows[self.status[rows] == Status.OPEN]] = Status.PROVED

    def keep(self, rows: Tensor, points: Tensor, margins: Tensor, scores: Tensor) -> None:
        self.best[rows] = points.to(self.best.dtype)
        self.margin[rows] = margins.to(self.margin.dtype)
        self.answer[rows] = scores.argmax(1)

    def keep_better(self, rows: Tensor, points: Tensor, margins: Tensor, scores: Tensor, distinct: bool) -> Tensor:
        """Record candidates, several for one input unless the rows are `distinct`. Returns which became best."""
        margins = margins.to(self.margin.dtype)
        if scores.shape[1] == self.lead.shape[1]:
            lead = leads(scores, self.labels[rows]).to(self.lead.dtype)
            self.lead.scatter_reduce_(0, rows[:, None].expand_as(lead), lead, "amax")
        better = margins > self.margin[rows]
        self.margin.scatter_reduce_(0, rows, margins, "amax")
        if distinct:  # all rows are written, so that the host need not wait to hear which
            for kept, new in ((self.best, points.to(self.best.dtype)), (self.answer, scores.argmax(1))):
                kept.index_copy_(0, rows, torch.where(spread_over(better, new), new, kept.index_select(0, rows)))
            return better
        winners = (better & (margins == self.margin[rows])).nonzero()[:, 0]
        if len(winners) > 1:  # rows are sorted, so equal bests of one input are neighbours
            winners = winners[rows[winners].diff(prepend=rows.new_full((1,), -1)) != 0]
        self.keep(rows[winners], points[winners], margins[winners], scores[winners])
        return torch.zeros_like(better).index_fill_(0, winners, True)
