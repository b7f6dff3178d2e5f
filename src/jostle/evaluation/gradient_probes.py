"""Cheap measurements of whether a gradient tells the truth, and the whole truth."""

import math
from collections.abc import Generator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Reply, Search
from jostle.engine.judge import tolerance
from jostle.evaluation import finders
from jostle.evaluation.context import Guidance, ShardContext
from jostle.evaluation.measurements import PerInput
from jostle.goals.aim import rival_scores
from jostle.models.gradients.bpda import ALL_MEMBERS, OUTPUT, View

STEP_SIZES = (1 / 4, 1 / 32)  # in radii
_SIDEWAYS = (
    (1 / 8, 1, math.inf),
    (1 / 64, 1 / 8, 200),
)  # a step in radii; the share of values that take it; their most
_DIRECTIONS = 6
_SIDEWAYS_INPUTS, _BPDA_INPUTS = 12, 32
_LEAST_SPARE = 100  # queries, for the steps sideways


@dataclass
class SlopeTest:
    """One source of gradients, against finite differences of the model's own scores."""

    context: ShardContext
    step_sizes: tuple[float, ...] = STEP_SIZES
    sideways: bool = True
    size: PerInput = field(default_factory=dict)
    ratio: PerInput = field(default_factory=dict)
    unexplained: PerInput = field(default_factory=dict)
    signs: dict[int, Tensor] = field(default_factory=dict)  # by row

    def search(self, cohort: Cohort) -> Search:
        context = self.context
        reply = yield _near_the_input(cohort)
        rows, gradient = cohort.rows[reply.valid], reply.gradient * (cohort.region.radius > 0)
        self.signs.update(zip(rows.tolist(), gradient[reply.valid].sign()))
        self.size |= context.by_input(rows, gradient.flatten(1).abs().amax(1)[reply.valid])
        yield from self._along(cohort, reply, gradient)
        if self.sideways and context.spare > _LEAST_SPARE and len(self.unexplained) < _SIDEWAYS_INPUTS:
            yield from self._across(cohort, reply, gradient)

    def _along(self, cohort: Cohort, start: Reply, gradient: Tensor) -> Search:
        """A long step may overshoot on an honest model, so a failure gets a short one too."""
        ratio, again = torch.full_like(start.margin, torch.nan), start.valid
        for size in self.step_sizes:
            steps = (cohort.region.steepest(gradient) * size)[:, None]
            gained, promised, valid = yield from _differences(cohort, start, gradient, steps, again)
            ratio = torch.where(valid & (promised[:, 0] != 0), (gained / promised)[:, 0], ratio)
            self.ratio |= self.context.by_input(cohort.rows, ratio)
            again = ratio < 0

    def _across(self, cohort: Cohort, start: Reply, gradient: Tensor) -> Search:
        """Along noise the gradient promises little. If the scores move all the same, it has left something out.

        Curvature does that too, but ever less as the steps get shorter and sparser.
        """
        region, limit = cohort.region, self.context.plan.thresholds.unexplained
        asked = start.valid & gradient.flatten(1).any(1)
        asked &= asked.cumsum(0) <= _SIDEWAYS_INPUTS - len(self.unexplained)
        latest, noise = torch.full_like(start.margin, torch.nan), tolerance(self.context.oracle.state, start.scores)
        values = region.clean[0].numel()
        for size, share, most in _SIDEWAYS:
            moving = cohort.random.uniform(_DIRECTIONS, *cohort.shape) < min(max(share * values, 2), most) / values
            length = torch.maximum(size * region.share, region.resolution)[:, None]
            steps = cohort.random.signs(_DIRECTIONS, *cohort.shape) * moving * length
            gained, promised, valid = yield from _differences(cohort, start, gradient, steps, asked)
            missed = ((gained - promised).norm(dim=1) - noise).clamp(min=0)
            unexplained = (missed / (gained.norm(dim=1) + 1e-30)).square().clamp(max=1)
            latest = torch.where(valid, unexplained, latest)
            self.unexplained |= self.context.by_input(cohort.rows, latest)
            asked = latest > limit / 2


def _near_the_input(cohort: Cohort) -> Candidate:
    """Not at the input itself, where flat backgrounds sit on the kinks of honest networks."""
    return Candidate(cohort.region.clean + cohort.region.random_offset(cohort.random) / 4, cohort.margin)


def _differences(
    cohort: Cohort, start: Reply, gradient: Tensor, steps: Tensor, only: Tensor
) -> Generator[Probe, Reply, tuple[Tensor, Tensor, Tensor]]:
    """From behind to ahead along each step: the change in the nearest rival's lead, and what the gradient promised."""
    centre = start.points[:, None]
    ends = yield Probe(torch.cat([centre + steps, centre - steps], 1), only)
    promised = (torch.sub(*ends.points.chunk(2, 1)) * gradient[:, None]).flatten(2).sum(2)
    change = torch.sub(*ends.scores.chunk(2, 1))
    pair = torch.stack([rival_scores(start.scores, cohort.labels).argmax(1), cohort.labels], 1)
    rival, own = change.gather(2, pair[:, None].expand(-1, steps.shape[1], -1)).unbind(2)
    return (cohort.aim.sign * (rival - own)).to(promised.dtype), promised, ends.valid.all(1)


def gradients(context: ShardContext) -> None:
    """Test the model's own gradient, and compare it with those past any defence."""
    measured = context.measurements
    # A file's copy shows every operation, and an int8 graph's rounding would only look like something left out.
    own = SlopeTest(context, sideways=not (context.subject.has_twin or context.symptoms.unsteady()))
    context.probe(
        context.own_guidance(finders.GRADIENT, probing=True), Method(own.search), context.survivors, context.spare
    )
    measured.gradient_size, measured.finite_difference_ratio = own.size, own.ratio
    measured.unexplained = own.unexplained
    measured.bpda_agreement = _agreement(context, OUTPUT, own.signs)
    measured.inner_agreement = _agreement(context, ALL_MEMBERS, own.signs)
    measured.members = context.bpda.members
    measured.has_steps = context.bpda.has_steps


def _agreement(context: ShardContext, view: View, signs: dict[int, Tensor]) -> PerInput:
    """The share of signs in which a view's gradient is the model's own, at the same points."""
    found = PerInput()

    def compare(cohort: Cohort) -> Search:
        reply = yield _near_the_input(cohort)
        gradient = (reply.gradient * (cohort.region.radius > 0)).sign()
        theirs = torch.stack([signs.get(row, torch.zeros_like(gradient[0])) for row in cohort.rows.tolist()])
        same = (gradient == theirs).flatten(1).float().mean(1)
        found.update(context.by_input(cohort.rows, torch.where(gradient.flatten(1).any(1), same, torch.nan)))

    guidance = Guidance(finders.BPDA, context.subject.bpda_gradient(context.bpda, view), probing=True)
    context.probe(guidance, Method(compare), context.survivors[:_BPDA_INPUTS], context.spare)
    return found
