"""All that a stage needs to work on one shard at one radius."""

from functools import cached_property

from torch import Tensor

from jostle.engine.judge import Judge
from jostle.engine.meter import Changes, QueryMeter
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Batch, Need, Shard
from jostle.evaluation.subject import Subject
from jostle.models.gradients.bpda import BPDA
from jostle.spaces import Ball

_FINAL_DRAWS_SHARE = 4  # The final draws take at most one part in so many of the budget.


class StageContext:
    def __init__(self, subject: Subject, plan: Plan, batch: Batch, shard: Shard, radius: int) -> None:
        self.subject, self.plan, self.batch, self.shard, self.radius = subject, plan, batch, shard, radius
        self.oracle, self.schedule, self.threat = subject.oracle, plan.schedule, plan.threats[radius]
        self.outcomes = shard.outcomes
        self.measured, self.notes = shard.radii[radius].measured, shard.radii[radius].notes
        self.x = batch.x.to(self.oracle.device)
        self.clean = self.threat.clean_points(self.x)  # For a ball, these are the inputs themselves.
        self.meter = QueryMeter(self.oracle, plan.goal, self.outcomes, Changes(self.threat, self.x))
        self.judge = Judge(self.meter, self.threat, radius, self.clean, plan.majority_rule)
        self.forced: set[Need] = set()  # Other shards have shown a need for these searches.
        self.streams = ""  # This names the random draws of the stage in hand.

    @cached_property
    def bpda(self) -> BPDA:
        return self.subject.new_bpda()

    @property
    def survivors(self) -> Tensor:
        """These are the rows for which an attack could still change the result."""
        return self.plan.objective.contested(self.judge)

    def contested_space(self, rows: Tensor) -> Ball:
        return self.plan.objective.contested_space(self.judge, rows)

    @property
    def ceiling(self) -> int:
        """An input may have had so many queries by the end of this radius."""
        plan = self.plan
        return max(1, (plan.budget - plan.reserve) * (self.radius + 1) // len(plan.threats))

    @property
    def final_draws(self) -> int:
        affordable = max(1, self.plan.budget // len(self.plan.threats) // _FINAL_DRAWS_SHARE)
        return min(self.plan.objective.final_draws(self.judge.verifier), affordable)

    @property
    def spare(self) -> int:
        """A typical survivor has so many queries left."""
        spent = self.outcomes.queries[self.survivors]
        return max(0, self.ceiling - self.final_draws - int(spent.median())) if len(spent) else 0
