"""One record for each input: where it stands, what it has cost, and the best point found for it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.goals import Aim
from jostle.goals.aim import leads

NOBODY = -1  # This stands for no attack in `broken_by`, and for no radius in `broken_at`.


class Status(IntEnum):
    """Run folders store these numbers."""

    OPEN = 0  # It has outlasted every attack so far.
    WRONG = 1  # The clean input needs no attack.
    BROKEN = 2
    PROVED = 3  # It is robust at the radius in hand.
    ERROR = 4  # The reply for the clean input was unusable.
    LEFT_OUT = 5  # Its true class is the target.
    INVALID = 6  # The threat does not allow even the clean input. It is not attacked, and is not robust.


@dataclass
class Outcomes:
    """Every tensor has a row for each input. Scores and margins are as the goal has attacks see them.

    Only the engine changes these. The layers above read them, and call the methods.
    """

    index: Tensor  # This is the input's place in the whole data.
    truth: Tensor
    reference: Tensor  # This is the truth, or the target if there is one.
    labels: Tensor  # An attack must leave, or reach, this column of the scores.
    status: Tensor
    clean_scores: Tensor
    clean_right: Tensor  # The chance of a right answer to the clean input is 0 or 1, unless the model is random.
    clean_abstained: Tensor  # This is the chance that it gets no answer.
    best: Tensor  # This point is the verified example, or else the one that came closest.
    margin: Tensor  # This is the margin at `best`, and `answer` is the highest column there.
    answer: Tensor
    lead: Tensor  # Each class has led the label by at most so much. The shape is (inputs, classes).
    distance: Tensor  # The verified example is so far away, and it is infinite if there is none.
    safe_distance: Tensor  # There is proved to be no example within this.
    proved_radii: Tensor  # The input is proved robust at so many of the radii, from the smallest.
    accuracy: Tensor  # This is the chance, at each radius, that the model is not fooled at `best`.
    broken_at: Tensor  # It fell at the radius in this position.
    wavered_at: Tensor  # At the radius in this position, a point first fooled the model in some batches only.
    broken_by: Tensor  # This is a position in `attack_names`.
    found_after: Tensor  # The example was found after so many queries.
    queries: Tensor  # Attacks and their verification took so many.
    checks: Tensor  # So many further queries watched for a change in the model, or checked a written file.
    errors: Tensor  # So many replies were unusable.
    attack_names: list[str] = field(default_factory=list)

    @staticmethod
    def blank(index: Tensor, clean: Tensor, radii: int) -> "Outcomes":
        """Return the outcomes of inputs that the model has not been asked about."""

        def filled(value: float, dtype: torch.dtype = torch.long, *shape: int) -> Tensor:
            return torch.full((len(index), *shape), value, dtype=dtype, device=clean.device)

        return Outcomes(
            index=index.to(clean.device),
            truth=filled(NOBODY),
            reference=filled(NOBODY),
            labels=filled(0),
            status=filled(Status.ERROR),
            clean_scores=filled(math.nan, torch.float32, 2),
            clean_right=filled(0, torch.float32),
            clean_abstained=filled(0, torch.float32),
            best=clean.clone(),
            margin=filled(-math.inf, torch.float32),
            answer=filled(0),
            lead=filled(-math.inf, torch.float32, 2),
            distance=filled(math.inf, torch.float64),
            safe_distance=filled(0, torch.float64),
            proved_radii=filled(0),
            accuracy=filled(0, torch.float32, radii),
            broken_at=filled(NOBODY),
            wavered_at=filled(NOBODY),
            broken_by=filled(NOBODY),
            found_after=filled(0),
            queries=filled(0),
            checks=filled(0),
            errors=filled(0),
        )

    def __len__(self) -> int:
        return len(self.index)

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        return ((part.name, getattr(self, part.name)) for part in fields(self) if part.name != "attack_names")

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Outcomes":
        return Outcomes(
            **{name: change(values) for name, values in self.tensors()}, attack_names=list(self.attack_names)
        )

    def for_other_scores(self, clean: Tensor, rows: Tensor, clean_scores: Tensor, aim: Aim) -> "Outcomes":
        """Return a fresh record of the same inputs, for scores that are not the model's own.

        `rows` have such scores.
        """
        record = self.mapped(torch.clone)
        record.clean_scores = clean_scores.new_zeros(len(self), clean_scores.shape[1]).index_copy_(
            0, rows, clean_scores
        )
        record.margin = aim.margin(record.clean_scores, record.labels)
        record.lead, record.best = leads(record.clean_scores, record.labels), clean.clone()
        return record

    def to_prove_again(self, claimed: Tensor, clean: Tensor) -> "Outcomes":
        """Return a copy in which just the claimed rows are open, with no trace of any proof or attack."""
        return replace(
            self,
            status=torch.where(claimed, Status.OPEN, Status.LEFT_OUT),
            proved_radii=torch.zeros_like(self.proved_radii),
            errors=torch.zeros_like(self.errors),
            best=clean.clone(),
            margin=torch.full_like(self.margin, -math.inf),
            distance=torch.full_like(self.distance, math.inf),
            safe_distance=torch.zeros_like(self.safe_distance),
        )

    def summary(self) -> "Outcomes":
        """Return a copy without the tensors that grow with the size of an input or the number of classes."""
        nothing = self.margin.new_empty(0)
        return replace(self, best=nothing, clean_scores=nothing, lead=nothing)

    @property
    def usable(self) -> Tensor:
        return self.status != Status.ERROR

    @property
    def fooled(self) -> Tensor:
        return (self.status == Status.WRONG) | (self.status == Status.BROKEN)

    @property
    def attackable(self) -> Tensor:
        return (self.status == Status.OPEN) | (self.status == Status.BROKEN)

    @property
    def survivors(self) -> Tensor:
        return self.rows_with(Status.OPEN)

    @property
    def broken(self) -> Tensor:
        return self.rows_with(Status.BROKEN)

    def rows_with(self, status: Status) -> Tensor:
        return (self.status == status).nonzero()[:, 0]

    def indices(self, rows: Tensor) -> set[int]:
        """Return the places of these rows' inputs in the whole data."""
        return set(self.index[rows].tolist())

    def by_input(self, rows: Tensor, values: Tensor) -> dict[int, float]:
        """Return the finite ones of these rows' values, by their inputs' places in the whole data."""
        finite = values.isfinite()
        return dict(zip(self.index[rows[finite]].tolist(), values[finite].tolist()))

    def found_by(self, attack_name: str) -> Tensor:
        position = self.attack_names.index(attack_name) if attack_name in self.attack_names else len(self.attack_names)
        return (self.broken_by == position) & (self.status == Status.BROKEN)

    def begin_radius(self) -> None:
        """Open again what was proved at a smaller radius."""
        self.status[self.status == Status.PROVED] = Status.OPEN

    def mark_broken(self, rows: Tensor, attack_name: str, radius: int, distance: Tensor) -> None:
        if not len(rows):
            return
        if attack_name not in self.attack_names:
            self.attack_names.append(attack_name)
        self.status[rows] = Status.BROKEN
        self.broken_by[rows] = self.attack_names.index(attack_name)
        self.broken_at[rows] = radius
        self.found_after[rows] = self.queries[rows]
        self.distance[rows] = distance

    def mark_wavering(self, rows: Tensor, radius: int) -> None:
        """Record that an allowed point fooled the model in one batch, and not in another."""
        self.wavered_at[rows[~self.wavered_within(radius)[rows]]] = radius

    def wavered_within(self, radius: int) -> Tensor:
        return (self.wavered_at != NOBODY) & (self.wavered_at <= radius)

    def mark_proved(self, rows: Tensor, radius: int, distance: Tensor) -> None:
        """An input that is also broken stays so, and the diagnostics then report the contradiction."""
        self.proved_radii[rows], self.safe_distance[rows] = radius + 1, distance
        self.status[rows[self.status[rows] == Status.OPEN]] = Status.PROVED

    def mark_invalid(self, rows: Tensor) -> None:
        self.status[rows] = Status.INVALID

    def set_safe_distances(self, rows: Tensor, distances: Tensor) -> None:
        self.safe_distance[rows] = distances

    def count_checks(self, owners: Tensor) -> None:
        self.checks.index_add_(0, owners, torch.ones_like(owners))

    @contextmanager
    def reopened(self, proved: Tensor) -> Iterator[None]:
        """Let attacks break some proved rows. Those that hold are proved again afterwards."""
        self.status[proved] = Status.OPEN
        yield
        self.status[proved[self.status[proved] == Status.OPEN]] = Status.PROVED

    @contextmanager
    def credit_unchanged(self) -> Iterator[None]:
        """Leave each example's credit with the attack that has it now."""
        broken_by, attack_names = self.broken_by.clone(), list(self.attack_names)
        yield
        self.broken_by, self.attack_names = broken_by, attack_names

    def keep(self, rows: Tensor, points: Tensor, margins: Tensor, scores: Tensor) -> None:
        self.best[rows] = points.to(self.best.dtype)
        self.margin[rows] = margins.to(self.margin.dtype)
        self.answer[rows] = scores.argmax(1)

    def keep_one(self, row: int, point: Tensor, margin: float, answer: int) -> None:
        self.best[row], self.margin[row], self.answer[row] = point, margin, answer

    def keep_better(self, rows: Tensor, points: Tensor, margins: Tensor, scores: Tensor, distinct: bool) -> Tensor:
        """Record candidates, several for one input unless the rows are `distinct`, and return which became best."""
        margins = margins.to(self.margin.dtype)
        if scores.shape[1] == self.lead.shape[1]:
            lead = leads(scores, self.labels.index_select(0, rows)).to(self.lead.dtype)
            self.lead.scatter_reduce_(0, rows[:, None].expand_as(lead), lead, "amax")
        better = margins > self.margin.index_select(0, rows)
        self.margin.scatter_reduce_(0, rows, margins, "amax")
        if distinct and points.is_cpu:  # Here it costs nothing to ask which rows gained, and only those are copied.
            (winners,) = better.nonzero(as_tuple=True)
            gainers = (rows.index_select(0, winners),)
            self.best.index_put_(gainers, points.index_select(0, winners).to(self.best.dtype))
            self.answer.index_put_(gainers, scores.index_select(0, winners).argmax(1))
            return better
        if distinct:  # All rows are written, so that the host need not wait to hear which.
            for kept, new in ((self.best, points.to(self.best.dtype)), (self.answer, scores.argmax(1))):
                kept.index_copy_(0, rows, torch.where(spread_over(better, new), new, kept.index_select(0, rows)))
            return better
        winners = (better & (margins == self.margin[rows])).nonzero()[:, 0]
        if len(winners) > 1:  # The rows are sorted, so equal bests of one input are neighbours.
            winners = winners[rows[winners].diff(prepend=rows.new_full((1,), -1)) != 0]
        self.keep(rows[winners], points[winners], margins[winners], scores[winners])
        return torch.zeros_like(better).index_fill_(0, winners, True)
