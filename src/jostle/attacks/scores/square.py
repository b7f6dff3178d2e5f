"""Square Attack (Andriushchenko et al. 2020) changes one window at a time, and keeps the change if the score rises."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Reply, ScoreLoss, Search, State, where
from jostle.goals import Aim
from jostle.spaces import Ball
from jostle.spaces.l2 import unit
from jostle.spaces.linf import LinfBall

PUBLISHED_HORIZON = 10_000  # The paper's runs have so many steps.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # Windows halve at these steps of such a run.
RESCORE_EVERY = 8  # A random model is asked again after so many steps, or a lucky score would never be beaten.
_TILES = 5  # The first point in L2 has so many tiles along each axis.


@dataclass
class _SquareState(State):
    point: Tensor
    value: Tensor  # This is the objective at the point.

    def keep_better(self, trial: Tensor, value: Tensor) -> None:
        """Ties are kept too, to cross plateaus."""
        self.point, self.value = where(value >= self.value, trial, self.point), torch.maximum(value, self.value)


def square_for(region: Ball) -> Callable[..., Search]:
    """Both searches shrink their windows over `horizon` steps. By default, it and `steps` follow the budget."""
    return _in_linf if isinstance(region, LinfBall) else _in_l2


def _window_share(first: float, step: int, horizon: int) -> float:
    return math.ldexp(first, -bisect.bisect_left(_HALVINGS, int(PUBLISHED_HORIZON * step / max(horizon, 1))))


def log_odds(reply: Reply, cohort: Cohort) -> Tensor:
    return torch.where(reply.valid, cohort.aim.log_odds(reply.scores, cohort.labels), -math.inf)


def _progress(reply: Reply, cohort: Cohort) -> Tensor:
    """Return the margin, or a target's log-odds, which do not stall when the leading rival changes."""
    return reply.margin if cohort.aim is Aim.LEAVE else log_odds(reply, cohort)


def _in_linf(
    cohort: Cohort,
    *,
    p_init: float = 0.8,
    steps: int | None = None,
    horizon: int | None = None,
    objective: ScoreLoss = _progress,
) -> Search:
    """Each step sets one window to a corner of the box."""
    layout = Layout(cohort.shape, cohort.rows.device)
    stripes = cohort.random.signs(1, *layout.along(layout.channel, layout.spatial[-1]))[:, 0]
    point = torch.where(stripes > 0, cohort.region.high, cohort.region.low)
    state = cohort.track(_SquareState(point, objective((yield Candidate(point)), cohort)))

    colours, axes = layout.along(layout.channel), len(layout.spatial)
    for step in cohort.steps(steps):
        draws = cohort.random.uniform(axes + math.prod(colours))
        window = layout.window(draws[:, :axes], layout.sides(_window_share(p_init, step, horizon or cohort.budget)))
        up, low, high = (draws[:, axes:] < 0.5).view(-1, *colours), cohort.region.low, cohort.region.high
        trial = where(window, where(up, high, low), state.point)
        repeated = (trial - state.point).flatten(1).abs_().amax(1) == 0
        trial = where(window & spread_over(repeated, window), where(up, low, high), trial)

        state.keep_better(trial, objective((yield Candidate(trial)), cohort))
        if cohort.noisy and step % RESCORE_EVERY == 0:
            state.value = objective((yield Candidate(state.point)), cohort)


def _tile(offsets: list[Tensor], sides: list[int], split: Tensor) -> Tensor:
    """Return two bumps of opposite sign, side by side along the axis `split`. Each falls off in nested rectangles."""
    ring, sign = torch.zeros((), device=split.device), torch.ones((), device=split.device)
    for axis, (offset, side) in enumerate(zip(offsets, sides)):
        halved, second = split == axis, offset >= side // 2
        centre = torch.where(halved, side // 4 + second * (side // 2), side // 2)
        ring, sign = torch.maximum(ring, (offset - centre).abs()), sign * (1 - 2.0 * (halved & second))
    return sign * (1 / (ring + 0.5) - 1 / (max(sides) // 2 + 1.5)).clamp(min=0)


def _in_l2(
    cohort: Cohort,
    *,
    p_init: float = 0.1,
    steps: int | None = None,
    horizon: int | None = None,
    objective: ScoreLoss = _progress,
) -> Search:
    """Each step moves energy from one window into a bump in another."""
    layout = Layout(cohort.shape, cohort.rows.device)
    colours, axes, space = layout.along(layout.channel), len(layout.spatial), [axis + 1 for axis in layout.spatial]

    def energy(values: Tensor) -> Tensor:
        return values.square().sum(space, keepdim=True)

    sides = layout.sides(_TILES**-axes)
    signs = cohort.random.signs(1, *cohort.shape)[:, 0]
    for axis, position, side in zip(space, layout.positions, sides):
        signs = signs.index_select(axis, position.flatten() // side)
    tiles = _tile([position % side for position, side in zip(layout.positions, sides)], sides, signs.new_zeros(()))
    reply = yield Candidate(cohort.region.clean + cohort.region.steepest(signs * tiles))
    state = cohort.track(_SquareState(reply.points, objective(reply, cohort)))

    for step in cohort.steps(steps):
        region, draws = cohort.region, cohort.random.uniform(2 * axes + 1 + math.prod(colours))
        sides = layout.sides(_window_share(p_init, step, horizon or cohort.budget), least=3)
        filled, emptied = layout.window(draws[:, :axes], sides), layout.window(draws[:, axes : 2 * axes], sides)
        split = (draws[:, 2 * axes] * axes).long().view(-1, *layout.along())
        tile = _tile(layout.offsets(draws[:, :axes], sides), sides, split) * filled
        sign = (draws[:, 2 * axes + 1 :].view(-1, *colours) < 0.5) * 2.0 - 1

        offset = region.in_radii(state.point - region.clean)
        shape = sum(part / (energy(part).sqrt() + 1e-12) for part in (sign * tile, offset * filled))
        unused = (1 - region.norm(offset).square()).clamp(min=0).view_as(split) / math.prod(colours)
        size = ((energy(offset * (filled | emptied)) + unused) / (energy(torch.as_tensor(shape)) + 1e-12)).sqrt()
        reply = yield Candidate(region.clean + unit(offset * ~(filled | emptied) + shape * size) * region.radius)

        state.keep_better(reply.points, objective(reply, cohort))
        if cohort.noisy and step % RESCORE_EVERY == 0:
            state.value = objective((yield Candidate(state.point)), cohort)
