"""One shard at one radius, with all that a stage needs to work on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from jostle.attacks.protocol import Method
from jostle.engine.engine import Task, run_task
from jostle.engine.judge import Judge
from jostle.engine.meter import QueryMeter
from jostle.engine.outcomes import Outcomes
from jostle.errors import InputError
from jostle.evaluation import finders, steadiness
from jostle.evaluation.measurements import PerInput
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Batch, Need, Shard
from jostle.evaluation.subject import Subject
from jostle.evaluation.symptoms import Symptoms
from jostle.models.gradients.bpda import BPDA, View
from jostle.models.gradients.source import GradientSource, NoGradient
from jostle.threats import Region
from jostle.threats.threat import REGIONS
from jostle.threats.usual import for_probing, usual_radius

_LEAST_AUDITED = 4  # in each half of an audit
_FINAL_DRAWS_SHARE = 4  # the final draws take at most one part in so many of the budget


@dataclass(frozen=True)
class Guidance:
    """Who gets the credit for an attack, and whose gradient it follows."""

    finder: str
    source: GradientSource
    record: Outcomes | None = None  # of the borrowed scores, where the model's own do not show progress
    records: bool = True
    probing: bool = False  # it measures the model, and does not set out to fool it
    around: Callable[[Tensor], Region] | None = None  # of some rows, for an attack that is to run just there


class ShardContext:
    def __init__(self, subject: Subject, plan: Plan, batch: Batch, shard: Shard, radius: int) -> None:
        self.subject, self.oracle, self.surrogates = subject, subject.oracle, subject.surrogates
        self.plan, self.schedule, self.batch, self.shard, self.radius = plan, plan.schedule, batch, shard, radius
        self.x, self.threat, self.outcomes = batch.x.to(self.oracle.device), plan.threats[radius], shard.outcomes
        self.measurements = shard.radii[radius].measurements
        self.symptoms = Symptoms(self.measurements, plan.thresholds)
        self.meter = QueryMeter(self.oracle, plan.goal, self.outcomes)
        self.judge = Judge(self.meter, self.threat, radius, self.x, plan.random_rule)
        self.forced: set[Need] = set()  # what other shards have shown a need for
        self.streams = ""  # names the draws of the stage in hand
        self._unchecked = 0

    @cached_property
    def bpda(self) -> BPDA:
        return self.subject.new_bpda()

    def own_guidance(self, finder: str, probing: bool = False) -> Guidance:
        return Guidance(finder, self.subject.own_gradient, probing=probing)

    def bpda_guidance(self, view: View) -> Guidance:
        return Guidance(finders.BPDA, self.subject.bpda_gradient(self.bpda, view))

    @property
    def by_descent(self) -> bool:
        """Whether gradients are followed in to the boundary, and not around a ball of fixed radius."""
        return self.plan.minimises or REGIONS[self.threat.norm].sparse

    def whole_region(self, rows: Tensor) -> Region:
        return self.threat.around(self.x[rows], self.outcomes.index[rows])

    def contested_region(self, rows: Tensor) -> Region:
        """Where an example would be news."""
        return self.whole_region(rows)

    def probing_region(self, rows: Tensor) -> Region:
        """Where the threat's own ball is sparse or unlimited, probes use a round or square one of the usual size."""
        threat = for_probing(self.threat)
        radii = torch.full(rows.shape, usual_radius(threat, self.x), dtype=torch.float64, device=rows.device)
        return threat.around(self.x[rows], self.outcomes.index[rows], radii)

    @property
    def random(self) -> bool:
        return self.oracle.state.random

    @property
    def survivors(self) -> Tensor:
        return self.outcomes.survivors

    @property
    def ceiling(self) -> int:
        """The queries that an input may have had by the end of this radius."""
        plan = self.plan
        return max(1, (plan.budget - plan.reserve) * (self.radius + 1) // len(plan.threats))

    @property
    def final_draws(self) -> int:
        affordable = max(1, self.plan.budget // len(self.plan.threats) // _FINAL_DRAWS_SHARE)
        return min(self.plan.random_rule.final_draws, affordable) if self.random else 0

    @property
    def spare(self) -> int:
        """The queries that a typical survivor has left."""
        spent = self.outcomes.queries[self.survivors]
        return max(0, self.ceiling - self.final_draws - int(spent.median())) if len(spent) else 0

    def why_needed(self, need: Need) -> str | None:
        return self.symptoms.needs().get(need) or ("the shards together call for it" if need in self.forced else None)

    def eot_samples(self, finder: str) -> int:
        averaged = finder in (finders.GRADIENT, finders.BPDA, finders.SURROGATE)
        return self.schedule.eot_samples if self.random and averaged else 1

    def run(
        self,
        guidance: Guidance,
        method: Method,
        rows: Tensor,
        allowance: int,
        *,
        early_stop: bool = True,
        **state: Tensor,
    ) -> Tensor:
        """Returns the rows that the attack broke."""
        finder = guidance.finder
        task = Task(
            method=method,
            rows=rows,
            finder=finder,
            streams=self.streams,
            gradient=guidance.source,
            record=guidance.record,
            records=guidance.records,
            allowance=allowance,
            eot_samples=self.eot_samples(finder),
            early_stop=early_stop,
            around=guidance.around,
            state=state,
        )
        if not len(rows) or allowance <= 0:
            return rows[:0]
        if guidance.probing and self.by_descent:
            self._run_task(replace(task, around=self.probing_region, keeps=False))
            return rows[:0]
        won = self._attack_with(task)
        if len(won):
            self.measurements.wins.setdefault(finder, set()).update(self.indices(won))
        return won

    def _attack_with(self, task: Task) -> Tensor:
        before = self.outcomes.fooled
        self._run_task(task)
        return (self.outcomes.fooled & ~before).nonzero()[:, 0]

    def _run_task(self, task: Task) -> None:
        run_task(task, self.judge, self.surrogates, self.plan.seed, self.ceiling - self.final_draws)

    def probe(self, guidance: Guidance, method: Method, rows: Tensor, allowance: int, **state: Tensor) -> Tensor | None:
        """As `run`, where the want of a gradient is a measurement and no fault. Then it returns None."""
        try:
            return self.run(guidance, method, rows, allowance, early_stop=True, **state)
        except NoGradient as error:
            if guidance.finder != finders.BPDA:
                self.measurements.no_gradient = str(error) or "the backward pass failed"
            return None

    def attack(self, by: Guidance | str, method: Method, rows: Tensor, allowance: int, **state: Tensor) -> Tensor:
        """As `probe`, for an attack that the report lists even if it breaks nothing."""
        guidance = self.own_guidance(by) if isinstance(by, str) else by
        won = self.probe(guidance, method, rows, allowance, **state)
        if won is not None:
            self.measurements.wins.setdefault(guidance.finder, set())
        return rows[:0] if won is None else won

    def indices(self, rows: Tensor) -> set[int]:
        return set(self.outcomes.index[rows].tolist())

    def by_input(self, rows: Tensor, values: Tensor) -> PerInput:
        finite = values.isfinite()
        return dict(zip(self.outcomes.index[rows[finite]].tolist(), values[finite].tolist()))

    def audited(self, least: int = _LEAST_AUDITED, record: Outcomes | None = None) -> Tensor:
        """Half are the survivors that came closest. Half are spread over the rest, since margins may mislead."""
        rows = self.survivors
        count = max(least, round(self.schedule.audited_share * len(rows) / 2))
        ranked = rows[(record or self.outcomes).margin[rows].argsort(descending=True, stable=True)]
        stride = max(1, len(rows) // count - 1)
        return torch.cat([ranked[:count], ranked[count::stride][:count]]).sort().values

    def clean_margins(self, rows: Tensor) -> Tensor:
        return self.meter.margins(rows, self.outcomes.clean_scores[rows])

    def gained(self, rows: Tensor) -> Tensor:
        """How much of the margin the attacks have taken so far."""
        return self.outcomes.margin[rows] - self.clean_margins(rows)

    def watch(self, queries: int) -> None:
        """A model that is only called may change at any time, so it is checked in the middle of a stage too."""
        self._unchecked += queries
        if self._unchecked > steadiness.ROWS_BETWEEN_CHECKS and self.oracle.arrays:
            self.require_steady()

    def require_steady(self) -> None:
        if self._unchecked:
            most = self.plan.reserve - steadiness.KEPT_FOR_THE_END
            steadiness.require_steady(self.meter, self.x, most, random=bool(self.measurements.drift))
        self._unchecked = 0


def survivors(context: ShardContext) -> Tensor:
    return context.survivors


def spare(context: ShardContext) -> int:
    return context.spare


@dataclass(frozen=True)
class RunAttack:
    """The work of a stage that is one attack, which the user asked for by name."""

    method: Method
    finder: str
    rows: Callable[[ShardContext], Tensor] = survivors
    allowance: Callable[[ShardContext], int] = spare
    early_stop: bool = True

    def __call__(self, context: ShardContext) -> None:
        context.measurements.wins.setdefault(self.finder, set())
        rows, allowance = self.rows(context), self.allowance(context)
        try:
            context.run(context.own_guidance(self.finder), self.method, rows, allowance, early_stop=self.early_stop)
        except NoGradient as error:
            raise InputError(
                f"The attack {self.method.name!r} needs a gradient, and the model has none: {error}. Use 'auto'."
            ) from error
