"""Drive attack generators: fill batches from several cohorts, count every row, retire what is finished."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Guide, Method, Probe, Reply, Search, margin
from jostle.engine import verification
from jostle.engine.ledger import Ledger
from jostle.errors import ModelError
from jostle.models.oracle import NoGradient, Oracle, Route
from jostle.streams import Streams
from jostle.threat import Threat

UNLIMITED = 2**62
_COHORT_VALUES = {"cpu": 2**20, "cuda": 2**25}
_PATIENCE = 32  # further queries to deepen a success that is within rounding of the boundary


@dataclass
class _Question:
    """A request, cut down to the inputs that can be asked, and made valid."""

    cohort: Cohort
    search: Search
    request: Candidate | Probe
    points: Tensor  # for the whole cohort
    asked: Tensor  # positions in the cohort
    shape: tuple[int, ...]  # of one of the model's inputs

    @property
    def count(self) -> int:
        """Points for each input."""
        return self.points.shape[1] if isinstance(self.request, Probe) else 1

    @cached_property
    def model_rows(self) -> Tensor:
        points = self.points if len(self.asked) == len(self.points) else self.points[self.asked]
        return points.reshape(-1, *self.shape)

    def for_cohort(self, values: Tensor, fill: float) -> Tensor:
        if len(self.asked) == len(self.points):
            return values
        return values.new_full((len(self.points), *values.shape[1:]), fill).index_copy_(0, self.asked, values)


class Engine:
    EVERY_DRAW = verification.DRAWS

    def __init__(
        self, oracle: Oracle, threat: Threat, ledger: Ledger, *, seed: int, budget: int, early_stop: bool = True
    ) -> None:
        self.oracle, self.threat, self.ledger = oracle, threat, ledger
        self.seed, self.budget, self.early_stop = seed, budget, early_stop
        self.draws = 1  # calls that each score and gradient is averaged over
        self.needed = verification.MOST
        self.guide: Guide | None = None
        self.gradient: Route = oracle.gradient
        self.on_queries: Callable[[int], None] = lambda count: None
        self._limit = ledger.queries.clone()

    def run(self, method: Method, rows: Tensor, stage: str, allowance: int = UNLIMITED, **state: Tensor) -> None:
        """Attack the ledger's `rows`, which are sorted, with at most `allowance` more queries for each.

        A row may be listed several times, for searches that run side by side and stop together. `state` has an entry
        for each listing, and is handed to the attack. `stage` names the random streams.
        """
        self._limit = (self.ledger.queries + min(allowance, self.budget)).clamp(max=self.budget)
        waiting, questions = self._cohorts(method, rows, stage, allowance, state), deque[_Question]()
        while True:
            while sum(len(q.asked) * q.count for q in questions) < self.oracle.batch_size:
                if (cohort := next(waiting, None)) is None:
                    break
                questions.extend(self._advance(cohort, method.search(cohort), None))
            if not questions:
                break
            for reply in self._answer(list(questions)):
                question = questions.popleft()
                questions.extend(self._advance(question.cohort, question.search, reply))
        rows = rows.unique()
        self.verify(rows[(self.ledger.margin[rows] > 0) & ~self.ledger.success[rows]])
        if method.then is not None:
            left = (self._limit - self.ledger.queries)[rows]
            rows = rows[(left > _PATIENCE) & ~self.ledger.success[rows]]
            self.run(method.then, rows, f"{stage}, then", int(left.max()) if len(rows) else 0)

    def verify(self, rows: Tensor) -> None:
        verification.verify(self.oracle, self.threat, self.ledger, rows, self.budget, self.needed)

    def _cohorts(
        self, method: Method, rows: Tensor, stage: str, allowance: int, state: dict[str, Tensor]
    ) -> Iterator[Cohort]:
        """Cohorts depend on the inputs alone, never on the batch size."""
        ledger, features = self.ledger, self.ledger.x.shape[1:].numel()
        room = _COHORT_VALUES.get(rows.device.type, _COHORT_VALUES["cuda"])
        size = min(max(1, int(room / (features * method.footprint(features)))), method.most_inputs)
        lane = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        start = 0
        while start < len(rows):
            stop = int(torch.searchsorted(rows, rows[min(start + size, len(rows)) - 1], right=True))
            own, index = rows[start:stop], ledger.index[rows[start:stop]]
            cohort = Cohort(
                self.threat.around(ledger.x[own], index),
                ledger.labels[own],
                ledger.targeted,
                Streams(self.seed, stage, index, lane[start:stop]),
                own,
                min(allowance, self.budget - 2) // self.draws,
            )
            vars(cohort.state).update({name: values[start:stop] for name, values in state.items()})
            cohort.state.clean_scores, cohort.guide = ledger.clean_scores[own], self.guide
            cohort.best_points = ledger.best
            cohort.give_up((cohort.region.low == cohort.region.high).flatten(1).all(1))
            yield cohort
            start = stop

    def _advance(self, cohort: Cohort, search: Search, reply: Reply | None) -> list[_Question]:
        """The cohort's next question, or none when it has finished."""
        ledger = self.ledger
        cohort.noisy = self.oracle.random
        try:
            request = next(search) if reply is None else search.send(reply)
        except StopIteration:
            return []
        cost = self.draws * (request.points.shape[1] if isinstance(request, Probe) else 1)
        wanted = cohort.live if request.only is None else cohort.live & request.only
        total = ledger.queries.index_add(0, cohort.rows, wanted * cost)[cohort.rows]
        final_check = verification.DRAWS if self.oracle.random else 1
        cohort.give_up(total > self._limit[cohort.rows].clamp(max=self.budget - final_check))
        if self.early_stop:
            cohort.give_up(ledger.success[cohort.rows])
        asked = (wanted & cohort.live).nonzero()[:, 0]
        cohort.live_count = len(asked) if request.only is None else int(cohort.live.sum())
        if not cohort.live_count:
            search.close()
            return []
        if isinstance(request, Probe):
            points = cohort.region.limit_probes_(request.points)
        else:
            points = cohort.region.project(request.points)
        return [_Question(cohort, search, request, points, asked, ledger.x.shape[1:])]

    def _answer(self, questions: list[_Question]) -> list[Reply]:
        """Questions without a gradient share batches."""
        plain = [q for q in questions if isinstance(q.request, Probe) or q.request.loss is None]
        parts = [q.model_rows for q in plain]
        scores: Iterator[Tensor] = iter(())
        if parts:
            rows = parts[0] if len(parts) == 1 else torch.cat(parts)
            scores = iter(self._scores(rows).split([len(part) for part in parts]))
        return [
            self._record(q, next(scores)) if any(q is p for p in plain) else self._record(q, *self._gradient(q))
            for q in questions
        ]

    def _scores(self, rows: Tensor) -> Tensor:
        if not len(rows):
            return self.ledger.clean_scores[:0]
        rows = rows.to(self.threat.dtype)
        if self.draws == 1:
            return self.oracle.scores(rows)
        return self.oracle.scores(rows.repeat_interleave(self.draws, 0)).unflatten(0, (-1, self.draws)).mean(1)

    def _gradient(self, question: _Question) -> list[Tensor]:
        assert isinstance(question.request, Candidate) and question.request.loss is not None
        loss, rows, owners = question.request.loss, question.model_rows, question.asked
        if not len(rows):
            return [self.ledger.clean_scores[:0], rows.new_empty(0), rows]
        if self.draws > 1:
            rows, owners = rows.repeat_interleave(self.draws, 0), owners.repeat_interleave(self.draws)
        try:
            parts = self.gradient(rows, lambda scores, positions: loss(scores, owners[positions]))
        except NoGradient as error:
            spent = question.cohort.rows[owners[: error.rows]]
            if isinstance(error.__cause__, ModelError):  # it may have failed for good, and not for the gradient
                self.oracle.scores(rows[:1].to(self.threat.dtype))
                spent = torch.cat([spent, spent[:1]])
            self.ledger.queries.index_add_(0, spent, torch.ones_like(spent))
            raise
        return [part.unflatten(0, (-1, self.draws)).mean(1) if self.draws > 1 else part for part in parts]

    def _record(
        self, question: _Question, scores: Tensor, loss: Tensor | None = None, gradient: Tensor | None = None
    ) -> Reply:
        ledger, cohort = self.ledger, question.cohort
        rows = cohort.rows[question.asked]
        if isinstance(question.request, Probe):
            scores = scores.view(len(rows), question.count, scores.shape[-1])
        margins = margin(scores, ledger.labels[rows], ledger.targeted)
        valid = ~margins.isnan()
        margins = margins.nan_to_num(-math.inf)
        ledger.queries.index_add_(0, rows, torch.full_like(rows, question.count * self.draws))
        ledger.errors.index_add_(0, rows, (~valid).view(len(rows), question.count).sum(1))
        self.on_queries(len(rows) * question.count * self.draws)
        if isinstance(question.request, Candidate):
            improved = ledger.keep_better(rows, question.model_rows, margins, scores)
            fooled = improved[margins[improved] > 0]
            if self.early_stop and len(fooled):
                self._settle(rows[fooled], margins[fooled] > verification.rounding_noise(self.oracle, scores[fooled]))
        nothing = scores.new_empty(0)
        return Reply(
            points=question.points,
            scores=question.for_cohort(scores.nan_to_num(0), 0),
            margin=question.for_cohort(margins, -math.inf),
            valid=question.for_cohort(valid, False),
            loss=nothing if loss is None else question.for_cohort(loss.nan_to_num(0), 0),
            gradient=nothing if gradient is None else question.for_cohort(gradient, 0).view_as(question.points),
        )

    def _settle(self, rows: Tensor, clear: Tensor) -> None:
        """Verify the clear successes now. The thin ones get a little longer, and are verified when the run ends."""
        thin = rows[~clear]
        self._limit[thin] = torch.minimum(self._limit[thin], self.ledger.queries[thin] + _PATIENCE)
        self.verify(rows[clear])
