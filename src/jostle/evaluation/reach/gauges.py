"""Choose the measurement that suits a shard's replies and threat, and keep its estimates."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Cohort, Reply
from jostle.evaluation.context import StageContext
from jostle.evaluation.measurements import PerInput
from jostle.evaluation.reach import by_every_value, by_labels, by_scores
from jostle.evaluation.reach.estimates import Reach
from jostle.evaluation.reach.leads import Estimate, Probing
from jostle.evaluation.symptoms import symptoms_of
from jostle.evaluation.tally import Family
from jostle.spaces.box import SparseBox
from jostle.spaces.l2 import L2Ball
from jostle.spaces.linf import LinfBall

_LEAST_PROBES = 32
_QUERIES_FOR_A_PROBE = 12  # A small budget gets one probe for so many of its queries.
_UNEVEN_SPENDING = 32  # An input may have had so many more queries than the typical one, from the opening probes.
_LARGEST_SHARE = 0.45  # A measurement may take so much of an input's budget at one radius.


class Gauge(ABC):
    """A gauge is one way to measure how far gradients would get. Its estimates go to the shard's measurements."""

    family: Family

    def __init__(self, context: StageContext) -> None:
        self._context, self._values = context, context.clean[0].numel()
        self._budget = context.ceiling // (context.radius + 1)
        self._probes = min(context.schedule.reach_probes, max(_LEAST_PROBES, self._budget // _QUERIES_FOR_A_PROBE))

    @property
    @abstractmethod
    def cost(self) -> int:
        """One measurement of one input takes at most so many queries."""

    @property
    def reserve(self) -> int:
        """A search must leave so many queries, so that every input can be measured afterwards."""
        return self.cost + _UNEVEN_SPENDING

    @property
    def is_affordable(self) -> bool:
        return self.cost <= _LARGEST_SHARE * self._budget

    def see(self, cohort: Cohort, reply: Reply) -> None:  # noqa: B027
        """Learn from a reply to the search that is being measured."""

    def measure(self, cohort: Cohort, unit: Tensor | float = 1) -> Probing[Estimate]:
        """Probe the model, and store each distance times `unit`. An input that shows nothing keeps its last one."""
        context, live = self._context, cohort.live
        estimate = yield from self._estimate(cohort)
        self._estimates.update(context.outcomes.by_input(cohort.rows[live], (estimate.distance * unit)[live]))
        return estimate

    @abstractmethod
    def _estimate(self, cohort: Cohort) -> Probing[Estimate]: ...

    @property
    def _estimates(self) -> PerInput:
        return self._context.measured[Reach].reach_by_scores


class ScoreGauge(Gauge):
    family = Family.SCORES

    @property
    def cost(self) -> int:
        return by_scores.most_queries(self._context.threat.space, self._probes)

    def _estimate(self, cohort: Cohort) -> Probing[Estimate]:
        context = self._context
        estimate = yield from by_scores.measure(cohort, cohort.best(), self._probes)
        context.measured[Reach].far_from_linear -= context.outcomes.indices(cohort.rows[cohort.live])
        context.measured[Reach].far_from_linear |= context.outcomes.indices(
            cohort.rows[cohort.live & ~estimate.is_linear]
        )
        return estimate


class EveryValueGauge(Gauge):
    family = Family.SCORES

    @property
    def cost(self) -> int:
        return by_every_value.most_queries(self._values)

    def _estimate(self, cohort: Cohort) -> Probing[Estimate]:
        return by_every_value.measure(cohort, cohort.best())


class LabelGauge(Gauge):
    """It measures at the nearest point that has been seen to fool the model, which may lie outside the ball."""

    family = Family.LABELS

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._examples: Tensor | None = None
        self._lengths = torch.full_like(context.outcomes.margin, torch.inf)

    @property
    def cost(self) -> int:
        return by_labels.most_queries(self._values, self._probes)

    def see(self, cohort: Cohort, reply: Reply) -> None:
        region, rows = cohort.region, cohort.rows
        if self._examples is None:
            self._examples = self._context.clean.to(region.clean, copy=True).view(-1, *cohort.shape)
        several = reply.points.view(len(rows), -1, *cohort.shape)
        for points, margin in zip(several.unbind(1), reply.margin.view(len(rows), -1).unbind(1)):
            lengths = region.length(points - region.clean).to(self._lengths)
            nearer = (margin > 0) & (lengths < self._lengths[rows])
            self._lengths[rows] = torch.where(nearer, lengths, self._lengths[rows])
            self._examples[rows] = torch.where(spread_over(nearer, points), points, self._examples[rows])

    def _estimate(self, cohort: Cohort) -> Probing[Estimate]:
        # With no radius there is no search to watch, since the engine keeps the nearest example itself.
        examples = cohort.best() if self._examples is None else self._examples[cohort.rows]
        return by_labels.measure(cohort, examples, self._probes)

    @property
    def _estimates(self) -> PerInput:
        return self._context.measured[Reach].reach_by_labels


def score_gauge(context: StageContext) -> Gauge | None:
    """Return None if the scores say nothing, slopes foretell nothing, or the budget cannot pay for the probes."""
    if symptoms_of(context).scores_hide_progress() or issubclass(context.threat.space, SparseBox):
        return None
    gauge = ScoreGauge(context) if _can_be_sampled(context) else EveryValueGauge(context)
    return gauge if gauge.is_affordable else None


def label_gauge(context: StageContext) -> Gauge | None:
    """Return None for a box or a sparse ball, where labels show too little, or if the budget cannot pay."""
    gauge = LabelGauge(context)
    return gauge if _can_be_sampled(context) and gauge.is_affordable else None


def _can_be_sampled(context: StageContext) -> bool:
    """Return true if a sample of the values shows what a gradient would gain in this space."""
    return context.threat.space in (LinfBall, L2Ball)
