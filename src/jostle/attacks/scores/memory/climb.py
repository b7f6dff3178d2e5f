"""Make moves and keep those that help. Between them, sweep the inputs at which the model is nearly linear."""

import math
from collections.abc import Generator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Cohort, Probe, Reply, Search, State
from jostle.attacks.scores.memory.belief import Belief
from jostle.attacks.scores.memory.geometry import geometry_of
from jostle.attacks.scores.memory.guide import Guide, knows_the_task
from jostle.attacks.scores.memory.moves import ARMS, SPARSE_ARMS, Arms, Moves, SparseMoves
from jostle.attacks.scores.memory.position import Position
from jostle.attacks.scores.memory.sources import Sources
from jostle.attacks.scores.memory.sweep import Sweep
from jostle.attacks.smoothness import Smoothness
from jostle.goals import Aim
from jostle.spaces import Box

_MANY_VALUES = 2**15  # Larger inputs follow fewer rivals.
_SOFTNESS = 0.25  # The temperature of the soft maximum over rivals is this share of the margin that is left.
_LEAST_SOFTNESS = 0.4  # With no radius, the search stays at the boundary, so this share of the clean margin serves.
_OPTIMISM = 0.85  # This share of what a rival could still gain counts as gained already.
_LONGEST_PLAN = 12  # A plan has at most so many steps.
_EXPLORING_STEPS = 100  # After so many steps, draws keep closer to the estimate.
_EXPLORATION_DECAY = 0.25  # Their noise then falls by this power of the steps.
_FIRST_SWEEP = 12  # Easy inputs fall to the moves before this step.
_MOST_PROBES = 5  # A sweep takes at most so many queries for each step of the plan that follows it.


@dataclass(frozen=True)
class SearchSettings:
    """The benchmark switches parts off through these settings. They are not meant for tuning."""

    arms: Arms = field(default_factory=lambda: ARMS)
    smoothness: float = 1.5
    rivals: int = 9
    memory: int = 16
    adapt: bool = True
    sweep: bool = True
    learn_order: bool = True
    onward: bool = False  # If true, the search starts from the best point of earlier attacks.


class Climb(State):
    """No step makes the host wait for the device, and what can be planned ahead is done once for several steps."""

    arms: Tensor  # The arms and their rises have a column for each planned step.
    rises: Tensor
    counted: Tensor  # The input was live when the plan was made.

    def __init__(self, cohort: Cohort, settings: SearchSettings) -> None:
        self._cohort, self._settings, self._turn, self._planned = cohort, settings, 0, 0
        region, large = cohort.region, math.prod(cohort.shape) > _MANY_VALUES
        self._layout = layout = Layout(cohort.shape, region.clean.device)
        rivals = min(settings.rivals, 3) if large else settings.rivals
        self.position = position = cohort.track(Position(cohort, rivals))
        # A move is judged by a soft maximum of the leads, each raised by what it could still gain.
        self.potential = torch.zeros_like(position.leads)
        self.silent = torch.ones_like(cohort.live)  # No score has moved yet.

        prior = Smoothness(layout, settings.smoothness, region.clean.device)
        self.belief = cohort.track(Belief(position, prior, 1 if large else settings.memory))
        self._guide = cohort.track(Guide(cohort, position, layout)) if knows_the_task(cohort) else None
        kind, arms = (SparseMoves, SPARSE_ARMS) if region.sparse else (Moves, settings.arms)
        self._sources = cohort.track(Sources(cohort, position, layout, prior, list(arms)))
        self._moves = cohort.track(kind(cohort, position, layout, self._sources, self._guide, arms))
        self._sweep = cohort.track(Sweep(cohort, position, layout, prior, self.belief))
        self._may_sweep = settings.sweep and not isinstance(region, Box) and not region.sparse
        self._next_test = _FIRST_SWEEP

    @property
    def needs_a_plan(self) -> bool:
        return self._turn == self._planned

    def plan(self, step: int) -> Search:
        """Choose the next moves, after a sweep for some inputs. Plans are short while each reply changes the odds."""
        cohort, position, moves = self._cohort, self.position, self._moves
        steps = min(2 + step // 5, _LONGEST_PLAN) if step else max(1, len(moves.opening))
        if step and self._settings.adapt:
            gains = (self.rises / position.gap).clamp_(0, 1).pow_(0.7)[:, 0].float()
            moves.bandit.reward(self.arms, gains, self.counted.expand_as(gains).float())
        uniform = cohort.random.uniform(steps, 2 + len(self._layout.spatial))
        self.arms = moves.bandit.pick(moves.weights, uniform[..., 0].contiguous())
        self.rises, self.counted = position.gap.new_zeros(len(cohort), 1, steps), cohort.live[:, None]
        if not step:
            self.arms[:, : len(moves.opening)] = self.arms.new_tensor(moves.opening)
        self.belief.review()
        decay = (1 + step / _EXPLORING_STEPS) ** -_EXPLORATION_DECAY
        exploration = (decay * self.belief.residual_rms).repeat(1, steps, 1)
        if self._may_sweep and step >= _FIRST_SWEEP and not cohort.noisy:
            swept = yield from self._sweep_some(step, steps)
            # The first move after a sweep goes straight to the best point of the linear model.
            self.arms[:, 0].masked_fill_(swept, 0)
            exploration[:, 0].masked_fill_(swept[:, None], 0)
        if cohort.aim is Aim.LEAVE and not cohort.region.sparse:
            self.potential = _OPTIMISM * self.belief.potential(cohort.region)
        moves.plan(self.arms, uniform[..., 1:], exploration)
        self._turn, self._planned = 0, steps

    def _sweep_some(self, step: int, steps: int) -> Generator[Probe, Reply, Tensor]:
        """Return which inputs were swept. Each is drawn so that it shares out its queries by the sweep's odds."""
        cohort = self._cohort
        if step >= self._next_test:
            yield from self._sweep.test_straightness()
            self._next_test = 3 * step
        ratio = min(_MOST_PROBES, step / _FIRST_SWEEP)
        count = round(ratio * steps)
        affordable = step + self._sweep.swept + count + steps <= cohort.budget
        chosen = cohort.live & affordable & (cohort.random.uniform(1)[:, 0] * ratio < self._sweep.odds())
        if chosen.any():
            yield from self._sweep.measure(count, chosen, self._guide.surrogate_slopes if self._guide else None)
            if self._settings.learn_order:
                self._sweep.learn_the_order()
        return chosen

    def propose(self) -> tuple[Tensor, Tensor]:
        """Return the next point, and the estimate of the gradient."""
        cohort, position = self._cohort, self.position
        left = position.left.abs().maximum(_LEAST_SOFTNESS * position.gap) if cohort.minimising else position.left.abs()
        self.temperature = left.mul_(_SOFTNESS).add_(1e-12)
        self.weights = cohort.aim.sign * self._softened(position.leads).softmax(2)
        gradient = torch.bmm(self.weights, self.belief.slopes)
        if self._guide:
            gradient += self._guide.gradient(self.weights)
        gradient = gradient.view_as(position.point)
        return self._moves.trial(self._turn, gradient), gradient

    def learn(self, reply: Reply, keeps_any: bool) -> Tensor:
        """Keep the move if it did not lose, or with `keeps_any`. Return the change in each lead."""
        cohort, position, region = self._cohort, self.position, self._cohort.region
        valid, each_point = reply.valid.view(-1, 1, 1), (-1, *self._layout.along())
        leads = torch.where(valid, position.leads_in(reply.scores[:, None]), position.leads)
        move = region.in_radii(reply.points - position.point).mul_(valid.view(each_point))
        change = leads - position.leads
        update = self.belief.measure(move, change, self.weights)
        if self._guide:
            self._guide.measure(move, *update)

        rise = self._softened(leads).logsumexp(2, True) - self._softened(position.leads).logsumexp(2, True)
        rise *= cohort.aim.sign * self.temperature
        won = reply.margin.view_as(rise) > 0
        rise = torch.where(won & (position.left >= 0) if cohort.minimising else won, position.gap, rise)
        self.rises.narrow(2, self._turn, 1).copy_(rise)
        kept = valid if keeps_any else valid & (rise >= 0)  # Ties are kept too, to cross plateaus.
        position.point = torch.lerp(position.point, reply.points, kept.view(each_point).to(position.point.dtype))
        position.set_leads(torch.where(kept, leads, position.leads))
        self._sources.publish(geometry_of(region).direction_of(region, position.point), position.gap - position.left)
        self._turn += 1
        return change

    def rescore(self, reply: Reply) -> None:
        leads = self.position.leads_in(reply.scores[:, None])
        self.position.set_leads(torch.where(reply.valid.view(-1, 1, 1), leads, self.position.leads))

    def _softened(self, leads: Tensor) -> Tensor:
        return (leads + self.potential) / self.temperature
