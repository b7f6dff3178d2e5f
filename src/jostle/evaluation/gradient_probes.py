"""Cheap measurements of whether a gradient tells the truth, and the whole truth."""

import math
from collections.abc import Generator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Reply, Search
from jostle.engine.judge import tolerance
from jostle.engine.rounding import FINE_ROUNDING
from jostle.evaluation import finders
from jostle.evaluation.context import Guidance, ShardContext
from jostle.evaluation.measurements import PerInput
from jostle.goals.aim import rival_scores
from jostle.models.gradients.bpda import ALL_MEMBERS, OUTPUT, View

_STEP_SIZES = (1 / 4, 1 / 32)  # in radii
_SIDEWAYS = (
    (1 / 8, 1, math.inf),
    (1 / 64, 1 / 8, 200),
)  # a step in radii; the share of values that take it; their most
_DIRECTIONS = 6
_SIDEWAYS_INPUTS, _BPDA_INPUTS = 12, 32
_LEAST_SPARE = 100  # queries, for the steps sideways
_CLEAR_GAIN = 8  # times the model's rounding, for a step along the gradient to be read
_LONGEST_STEP = 4.0  # in radii, to gain that much
_JITTER_OF_BEND = 1.5  # noise gives first differences about 0.6 of the second ones, and this leaves room for chance
_MOST_JITTER = 20  # times the model's rounding. Deep networks add up many roundings, but larger jumps are real


@dataclass
class SlopeTest:
    """One source of gradients, against finite differences of the model's own scores."""

    context: ShardContext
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
        rounding = self.context.oracle.state.rounding
        ratio, again = torch.full_like(start.margin, torch.nan), start.valid
        for size in _STEP_SIZES:
            steepest = cohort.region.steepest(gradient)
            sizes = _clear_of_rounding(steepest, gradient, size, rounding)
            steps = steepest * spread_over(sizes, steepest)
            seen = yield from _differences(cohort, start, gradient, steps[:, None], again)
            gained, promised = seen.gained[:, 0], seen.promised[:, 0]
            change = torch.maximum(gained.abs(), promised.abs())
            # A step that had to be lengthened may run off a plateau, which says nothing about the gradient there.
            is_bent = (sizes > size) & (seen.bend[:, 0].abs() > change / 2)
            readable = seen.valid & (promised != 0) & (change >= rounding) & ~is_bent
            ratio = torch.where(readable, gained / promised, ratio)
            self.ratio |= self.context.by_input(cohort.rows, ratio)
            again = ratio < 0

    def _across(self, cohort: Cohort, start: Reply, gradient: Tensor) -> Search:
        """Along noise the gradient promises little. If the scores move all the same, it has left something out.

        Curvature does that too, but ever less as the steps get shorter and sparser. Rounding drowns such short steps.
        For a model that rounds coarsely, a change that runs straight through the point therefore counts at any length:
        neither curvature nor rounding makes one.
        """
        region, model = cohort.region, self.context.oracle.state
        limit, values = self.context.plan.thresholds.unexplained, region.clean[0].numel()
        asked = start.valid & gradient.flatten(1).any(1)
        asked &= asked.cumsum(0) <= _SIDEWAYS_INPUTS - len(self.unexplained)
        latest, straight = torch.full_like(start.margin, torch.nan), torch.zeros_like(start.margin)
        noise = tolerance(model, start.scores)
        for size, share, most in _SIDEWAYS:
            moving = cohort.random.uniform(_DIRECTIONS, *cohort.shape) < min(max(share * values, 2), most) / values
            length = torch.maximum(size * region.share, region.resolution)[:, None]
            steps = cohort.random.signs(_DIRECTIONS, *cohort.shape) * moving * length
            seen = yield from _differences(cohort, start, gradient, steps, asked)
            jitter = _JITTER_OF_BEND * seen.bend.norm(dim=1)
            if model.rounding:
                straight = torch.where(seen.valid, straight.maximum(seen.unexplained(noise + jitter)), straight)
            unexplained = seen.unexplained(noise + jitter.clamp(max=_MOST_JITTER * model.rounding))
            # TF32 may have gone unmeasured. It is an excuse only if it explains all that the longest steps missed.
            within_tf32 = seen.unexplained(noise + jitter.clamp(max=FINE_ROUNDING * model.score_size)) == 0
            unexplained = torch.where(within_tf32 & latest.isnan(), 0, unexplained)
            latest = torch.where(seen.valid, unexplained.maximum(straight), latest)
            self.unexplained |= self.context.by_input(cohort.rows, latest)
            asked = latest > limit / 2


@dataclass(frozen=True)
class _Differences:
    """What steps to both sides of a point did to the nearest rival's lead. The first three are (inputs, steps)."""

    gained: Tensor  # from behind the point to ahead of it
    promised: Tensor  # the same, according to the gradient
    bend: Tensor  # the second difference, which is zero along a straight line
    valid: Tensor  # for each input, whether all of its replies were usable

    def unexplained(self, noise: Tensor) -> Tensor:
        """Return the share of each input's change that neither the gradient nor so much noise accounts for."""
        missed = ((self.gained - self.promised).norm(dim=1) - noise).clamp(min=0)
        share: Tensor = (missed / (self.gained.norm(dim=1) + 1e-30)).square().clamp(max=1)
        return share


def _clear_of_rounding(steepest: Tensor, gradient: Tensor, size: float, rounding: float) -> Tensor:
    """Return `size` radii for each input, or more where the model's rounding would hide what such a step gains."""
    promised = 2 * (steepest * gradient).flatten(1).sum(1)  # from one radius behind to one ahead
    return (_CLEAR_GAIN * rounding / promised.clamp(min=1e-30)).clamp(size, max(size, _LONGEST_STEP))


def _near_the_input(cohort: Cohort) -> Candidate:
    """Not at the input itself, where flat backgrounds sit on the kinks of honest networks."""
    return Candidate(cohort.region.clean + cohort.region.random_offset(cohort.random) / 4, cohort.margin)


def _differences(
    cohort: Cohort, start: Reply, gradient: Tensor, steps: Tensor, only: Tensor
) -> Generator[Probe, Reply, _Differences]:
    centre = start.points[:, None]
    ends = yield Probe(torch.cat([centre + steps, centre - steps], 1), only)
    promised = (torch.sub(*ends.points.chunk(2, 1)) * gradient[:, None]).flatten(2).sum(2)
    pair = torch.stack([rival_scores(start.scores, cohort.labels).argmax(1), cohort.labels], 1)

    def lead_in(scores: Tensor) -> Tensor:
        rival, own = scores.gather(2, pair[:, None].expand(-1, scores.shape[1], -1)).unbind(2)
        return (cohort.aim.sign * (rival - own)).to(promised.dtype)

    ahead, behind = ends.scores.chunk(2, 1)
    bend = lead_in(ahead + behind) - 2 * lead_in(start.scores[:, None])
    return _Differences(lead_in(ahead - behind), promised, bend, ends.valid.all(1))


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
