"""Square Attack (Andriushchenko et al. 2020) changes one window at a time, and keeps the change if the score rises."""

import bisect
import math
from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Reply, ScoreLoss, Search, State, where
from jostle.goals import Aim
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


def _window_share(first: float, step: int, horizon: int) -> float:
    return math.ldexp(first, -bisect.bisect_left(_HALVINGS, int(PUBLISHED_HORIZON * step / max(horizon, 1))))


def log_odds(reply: Reply, cohort: Cohort) -> Tensor:
    return torch.where(reply.valid, cohort.aim.log_odds(reply.scores, cohort.labels), -math.inf)


def _progress(reply: Reply, cohort: Cohort) -> Tensor:
    """Return the margin, or a target's log-odds, which do not stall when the leading rival changes."""
    return reply.margin if cohort.aim is Aim.LEAVE else log_odds(reply, cohort)


def square(
    cohort: Cohort,
    *,
    p_init: float | None = None,
    _steps: int | None = None,
    _horizon: int | None = None,
    _objective: ScoreLoss = _progress,
) -> Search:
    """Windows shrink from the share `p_init` over `_horizon` steps. By default, it and `_steps` follow the budget."""
    layout, in_linf = Layout(cohort.shape, cohort.rows.device), isinstance(cohort.region, LinfBall)
    start, move, usual_share = (_stripes, _set_to_a_corner, 0.8) if in_linf else (_tiles, _move_energy, 0.1)

    def score(trial: Tensor) -> Generator[Candidate, Reply, tuple[Tensor, Tensor]]:
        reply = yield Candidate(trial)
        return trial if in_linf else reply.points, _objective(reply, cohort)  # In L2, projection may move a trial.

    state = cohort.track(_SquareState(*(yield from score(start(cohort, layout)))))
    for step in cohort.steps(_steps):
        share = _window_share(usual_share if p_init is None else p_init, step, _horizon or cohort.budget)
        trial, value = yield from score(move(cohort, layout, state.point, share))
        state.point = where(value >= state.value, trial, state.point)  # Ties are kept too, to cross plateaus.
        state.value = torch.maximum(value, state.value)
        if cohort.noisy and step % RESCORE_EVERY == 0:
            _, state.value = yield from score(state.point)


def _stripes(cohort: Cohort, layout: Layout) -> Tensor:
    signs = cohort.random.signs(1, *layout.along(layout.channel, layout.spatial[-1]))[:, 0]
    return torch.where(signs > 0, cohort.region.high, cohort.region.low)


def _set_to_a_corner(cohort: Cohort, layout: Layout, point: Tensor, share: float) -> Tensor:
    """Set one window to a corner of the box. If it is there already, set it to the opposite corner."""
    colours, axes = layout.along(layout.channel), len(layout.spatial)
    draws = cohort.random.uniform(axes + math.prod(colours))
    window = layout.window(draws[:, :axes], layout.sides(share))
    up, low, high = (draws[:, axes:] < 0.5).view(-1, *colours), cohort.region.low, cohort.region.high
    trial = where(window, where(up, high, low), point)
    repeated = (trial - point).flatten(1).abs_().amax(1) == 0
    return where(window & spread_over(repeated, window), where(up, low, high), trial)


def _tile(offsets: list[Tensor], sides: list[int], split: Tensor) -> Tensor:
    """Return two bumps of opposite sign, side by side along the axis `split`. Each falls off in nested rectangles."""
    ring, sign = torch.zeros((), device=split.device), torch.ones((), device=split.device)
    for axis, (offset, side) in enumerate(zip(offsets, sides)):
        halved, second = split == axis, offset >= side // 2
        centre = torch.where(halved, side // 4 + second * (side // 2), side // 2)
        ring, sign = torch.maximum(ring, (offset - centre).abs()), sign * (1 - 2.0 * (halved & second))
    return sign * (1 / (ring + 0.5) - 1 / (max(sides) // 2 + 1.5)).clamp(min=0)


def _tiles(cohort: Cohort, layout: Layout) -> Tensor:
    sides = layout.sides(_TILES ** -len(layout.spatial))
    signs = cohort.random.signs(1, *cohort.shape)[:, 0]
    for axis, position, side in zip(layout.spatial, layout.positions, sides):
        signs = signs.index_select(axis + 1, position.flatten() // side)
    tiles = _tile([position % side for position, side in zip(layout.positions, sides)], sides, signs.new_zeros(()))
    return cohort.region.clean + cohort.region.steepest(signs * tiles)


def _move_energy(cohort: Cohort, layout: Layout, point: Tensor, share: float) -> Tensor:
    """Move energy from one window into a bump in another."""
    region, colours, axes = cohort.region, layout.along(layout.channel), len(layout.spatial)

    def energy(values: Tensor) -> Tensor:
        return values.square().sum([axis + 1 for axis in layout.spatial], keepdim=True)

    draws, sides = cohort.random.uniform(2 * axes + 1 + math.prod(colours)), layout.sides(share, least=3)
    filled, emptied = layout.window(draws[:, :axes], sides), layout.window(draws[:, axes : 2 * axes], sides)
    split = (draws[:, 2 * axes] * axes).long().view(-1, *layout.along())
    tile = _tile(layout.offsets(draws[:, :axes], sides), sides, split) * filled
    sign = (draws[:, 2 * axes + 1 :].view(-1, *colours) < 0.5) * 2.0 - 1

    offset = region.in_radii(point - region.clean)
    shape = sum(part / (energy(part).sqrt() + 1e-12) for part in (sign * tile, offset * filled))
    unused = (1 - region.norm(offset).square()).clamp(min=0).view_as(split) / math.prod(colours)
    size = ((energy(offset * (filled | emptied)) + unused) / (energy(torch.as_tensor(shape)) + 1e-12)).sqrt()
    return region.clean + unit(offset * ~(filled | emptied) + shape * size) * region.radius
