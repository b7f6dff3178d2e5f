"""The only way to the model, so that every query is counted, and against the input that it is about."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from jostle.engine.outcomes import Outcomes
from jostle.errors import ModelError
from jostle.goals import Goal
from jostle.goals.answers import Answers
from jostle.models.gradients.source import Gradients, GradientSource, Loss, LossRequest, NoGradient, widened
from jostle.models.oracle import Oracle
from jostle.models.replies.parts import Parts
from jostle.threats import Threat


class Changes(NamedTuple):
    """A threat and a shard's inputs together turn an attack's points into what the model is given."""

    threat: Threat
    x: Tensor


class QueryMeter:
    """In every method, `owners` holds the row of `outcomes` that each point belongs to."""

    def __init__(self, oracle: Oracle, goal: Goal, outcomes: Outcomes, changes: Changes | None = None) -> None:
        """Without `changes`, the points are the model's inputs as they stand."""
        self.oracle, self.goal, self.outcomes, self._changes = oracle, goal, outcomes, changes
        self.on_queries: Callable[[int], None] = lambda count: None

    def _inputs(self, owners: Tensor, points: Tensor) -> Tensor:
        return points if self._changes is None else self._changes.threat.apply(points, self._changes.x, owners)

    def outputs(self, owners: Tensor, points: Tensor) -> Parts:
        parts = self.oracle.outputs(self._inputs(owners, points), self.outcomes.index.index_select(0, owners))
        self._charge(owners)
        return parts

    def answers(self, owners: Tensor, points: Tensor) -> Answers:
        return self.oracle.reader.read(self.outputs(owners, points))

    def scores(self, owners: Tensor, points: Tensor) -> Tensor:
        """Return the scores as the goal has attacks see them. A row of NaN counts as an error."""
        scores = self.goal.scores(self.answers(owners, points), self.outcomes.reference.index_select(0, owners))
        self.count_errors(owners, scores)
        return scores

    def scores_of_inputs(self, owners: Tensor, inputs: Tensor) -> Tensor:
        """Do as `scores` does, for a search that has applied its points already. Its successes are applied afresh."""
        meter = QueryMeter(self.oracle, self.goal, self.outcomes)
        meter.on_queries = self.on_queries
        return meter.scores(owners, inputs)

    def margins(self, owners: Tensor, scores: Tensor) -> Tensor:
        return self.goal.aim.margin(scores, self.outcomes.labels.index_select(0, owners))

    def gained(self, rows: Tensor) -> Tensor:
        """Return how much of each input's margin the attacks have taken so far."""
        return self.outcomes.margin[rows] - self.margins(rows, self.outcomes.clean_scores[rows])

    def fresh_margins(self, owners: Tensor, points: Tensor, draws: int) -> Tensor:
        """Return the margins of separate calls, shaped (draws, points). An unusable reply gives minus infinity."""
        every = [self.scores(owners, points) for _ in range(draws)]
        margins = [self.margins(owners, widened(scores, every[-1].shape[1])) for scores in every]
        return torch.stack(margins).nan_to_num(-math.inf).to(self.outcomes.margin.dtype)

    def check(self, owners: Tensor, points: Tensor) -> Tensor:
        """Return scores for a check on the model or on a file. They are counted apart, so that no search changes."""
        answers = self.oracle.answers(self._inputs(owners, points), self.outcomes.index[owners])
        self.outcomes.count_checks(owners)
        return self.goal.scores(answers, self.outcomes.reference[owners])

    def loss_request(self, owners: Tensor, loss: Loss, softness: float = 0) -> LossRequest:
        references, index = (part.index_select(0, owners) for part in (self.outcomes.reference, self.outcomes.index))
        return LossRequest(
            lambda answers, positions: self.goal.scores(answers, references.index_select(0, positions)),
            loss,
            index,
            softness,
        )

    def gradients(
        self, source: GradientSource, owners: Tensor, points: Tensor, loss: Loss, softness: float = 0
    ) -> Gradients:
        """A point with its gradient counts as one query."""
        try:
            found = source(self._inputs(owners, points).to(points.dtype), self.loss_request(owners, loss, softness))
        except NoGradient as error:
            self._charge(owners[: error.rows])
            if isinstance(error.__cause__, ModelError):  # It may have failed for good, and not just for the gradient.
                self.outputs(owners[:1], points[:1].to(self.outcomes.best.dtype))
            raise
        self._charge(owners)
        self.count_errors(owners, found.scores)
        if self._changes is None:
            return found
        return found._replace(gradient=self._changes.threat.pull_back(found.gradient, points, self._changes.x, owners))

    def _charge(self, owners: Tensor) -> None:
        self.outcomes.queries.index_add_(0, owners, torch.ones_like(owners))
        self.on_queries(len(owners))

    def count_errors(self, owners: Tensor, scores: Tensor) -> None:
        self.outcomes.errors.index_add_(0, owners, scores[:, 0].isnan().long())
