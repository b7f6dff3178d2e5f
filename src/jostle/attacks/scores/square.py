"""Square Attack (Andriushchenko et al. 2020) changes one window at a time, and keeps the change if the score rises."""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import torch
from torch import Tensor

from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Reply, ScoreLoss, Search, State, where
from jostle.goals import Aim
from jostle.spaces import Ball
from jostle.spaces.linf import LinfBall

PUBLISHED_HORIZON = 10_000  # The paper's runs have so many steps.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # Windows halve at these steps of such a run.
RESCORE_EVERY = 8  # A random model is asked again after so many steps, or a lucky score would never be beaten.
_TILES = 5  # The first point in L2 has so many tiles along each axis.
_MOST_PLANNED = 32  # Windows are drawn for up to so many steps at once, since drawing costs more than using them.
_PLAN_SIZE = 2  # Together, those windows hold no more values than so many inputs.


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
    kind = _CornerMoves if in_linf else _EnergyMoves
    first_share, horizon = kind.usual_share if p_init is None else p_init, _horizon or cohort.budget

    def score(trial: Tensor) -> Generator[Candidate, Reply, tuple[Tensor, Tensor]]:
        reply = yield Candidate(trial)
        return trial if in_linf else reply.points, _objective(reply, cohort)  # In L2, projection may move a trial.

    def planned_from(step: int) -> tuple[_Moves, range]:
        """Draw the moves of the next few steps whose windows are of one size."""
        share = _window_share(first_share, step, horizon)
        sides = kind.sides(layout, share)
        fitting = _PLAN_SIZE * math.prod(layout.shape) // (layout.channels * math.prod(sides))
        stop = step + min(fitting, _MOST_PLANNED)
        while _window_share(first_share, stop - 1, horizon) != share or (_steps is not None and stop > _steps):
            stop -= 1
        return cohort.track(kind(cohort, layout, sides, stop - step)), range(step, stop)

    state = cohort.track(_SquareState(*(yield from score(kind.start(cohort, layout)))))
    planned = range(0)
    for step in cohort.steps(_steps):
        if step not in planned:
            moves, planned = planned_from(step)
        trial, value = yield from score(moves.applied(step - planned.start, state.point, cohort.region))
        state.point = where(value >= state.value, trial, state.point)  # Ties are kept too, to cross plateaus.
        state.value = torch.maximum(value, state.value)
        if cohort.noisy and step % RESCORE_EVERY == 0:
            _, state.value = yield from score(state.point)


class _Moves(State, ABC):
    """These are the moves of several steps. Each tensor has inputs on its first axis, and steps on its second."""

    usual_share: ClassVar[float]  # By default, the first windows cover this share of an input.

    @abstractmethod
    def __init__(self, cohort: Cohort, layout: Layout, sides: list[int], count: int) -> None: ...

    @staticmethod
    def sides(layout: Layout, share: float) -> list[int]:
        return layout.sides(share)

    @staticmethod
    @abstractmethod
    def start(cohort: Cohort, layout: Layout) -> Tensor:
        """Return the first point of the search."""

    @abstractmethod
    def applied(self, number: int, point: Tensor, region: Ball) -> Tensor:
        """Return what the move with this number makes of the point."""


class _CornerMoves(_Moves):
    """In Linf, a move sets a window to a corner of the box, or to the opposite corner if it is there already."""

    usual_share = 0.8

    def __init__(self, cohort: Cohort, layout: Layout, sides: list[int], count: int) -> None:
        region, axes = cohort.region, len(layout.spatial)
        draws = cohort.random.uniform_rows(count, axes + layout.channels)
        places = layout.windows(draws[..., :axes], sides)
        low, high = (_values_at(places, end.expand_as(region.clean)) for end in (region.low, region.high))
        up = draws[..., axes:] < 0.5
        self.places = places.flatten(2)
        self.corners, self.opposites = where(up, high, low).flatten(2), where(up, low, high).flatten(2)

    @staticmethod
    def start(cohort: Cohort, layout: Layout) -> Tensor:
        """Return stripes."""
        signs = cohort.random.signs(1, *layout.along(layout.channel, layout.spatial[-1]))[:, 0]
        return torch.where(signs > 0, cohort.region.high, cohort.region.low)

    def applied(self, number: int, point: Tensor, region: Ball) -> Tensor:
        flat, places, corner = point.flatten(1), self.places.select(1, number), self.corners.select(1, number)
        repeated = (flat.gather(1, places) == corner).all(1, keepdim=True)
        return flat.scatter(1, places, torch.where(repeated, self.opposites.select(1, number), corner)).view_as(point)


class _EnergyMoves(_Moves):
    """In L2, a move takes the energy of one window, and any that is unused, into a bump in another."""

    usual_share = 0.1

    def __init__(self, cohort: Cohort, layout: Layout, sides: list[int], count: int) -> None:
        axes = len(layout.spatial)
        draws = cohort.random.uniform_rows(count, 2 * axes + 1 + layout.channels)
        filled, emptied, split, sign = draws.split([axes, axes, 1, layout.channels], -1)
        self.filled, self.emptied = layout.windows(filled, sides), layout.windows(emptied, sides)
        tiles = _tiles(tuple(sides), draws.device).to(cohort.region.clean.dtype)
        self.bumps = tiles[(split * len(tiles)).long()] * ((sign < 0.5) * 2.0 - 1)[..., None]

    @staticmethod
    def sides(layout: Layout, share: float) -> list[int]:
        """Sides are odd where there is room, so that a bump has a centre."""
        return [min(side | 1, layout.shape[axis]) for axis, side in zip(layout.spatial, layout.sides(share, least=3))]

    @staticmethod
    def start(cohort: Cohort, layout: Layout) -> Tensor:
        """Return a grid of tiles, each with a random sign."""
        sides = [max(1, layout.shape[axis] // _TILES) for axis in layout.spatial]
        signs = cohort.random.signs(1, *cohort.shape)[:, 0]
        within = torch.zeros((), dtype=torch.long, device=signs.device)  # This is each value's place in its tile.
        for axis, position, side in zip(layout.spatial, layout.positions, sides):
            signs = signs.index_select(axis + 1, position.flatten() // side)
            within = within * side + position % side
        return cohort.region.clean + cohort.region.steepest(signs * _tiles(tuple(sides), signs.device)[0][within])

    def applied(self, number: int, point: Tensor, region: Ball) -> Tensor:
        filled, emptied = self.filled.select(1, number), self.emptied.select(1, number)
        step = region.in_radii(point - region.clean).flatten(1)
        unused = (1 - _length(step).square()).clamp_(min=0)[:, None] / filled.shape[1]
        old = _values_at(filled, step)
        step.scatter_(1, filled.flatten(1), 0)  # The windows may overlap, and no value is to count twice.
        old_length, freed_length = _length(old), _length(_values_at(emptied, step))
        step.scatter_(1, emptied.flatten(1), 0)
        size = (unused + old_length.square() + freed_length.square()).sqrt()
        shape = torch.addcdiv(self.bumps.select(1, number), old, old_length + 1e-12)
        new = shape * (size / (_length(shape) + 1e-12))
        return region.moved(step.scatter_(1, filled.flatten(1), new.flatten(1)).view_as(point))


def _values_at(places: Tensor, points: Tensor) -> Tensor:
    return points.flatten(1).gather(1, places.flatten(1)).view_as(places)


def _length(values: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(values, dim=-1, keepdim=True)
    return length


def _bump(sides: list[int]) -> Tensor:
    """Return a bump of length 1, which falls off from its centre in nested rectangles.

    The paper's bump is more pointed. This one was measured to need fewer queries.
    """
    from_centre = torch.meshgrid([(torch.arange(side) - side // 2).abs() for side in sides], indexing="ij")
    bump = 1 / (torch.stack(from_centre).amax(0) + 1)
    return bump / bump.square().sum().sqrt()


@lru_cache
def _tiles(sides: tuple[int, ...], device: torch.device) -> Tensor:
    """Return a flattened tile of length 1 for each axis. It has two bumps of opposite sign along that axis."""
    tiles = []
    for axis, side in enumerate(sides):
        first, second = (_bump([*sides[:axis], part, *sides[axis + 1 :]]) for part in (side // 2, side - side // 2))
        tiles.append(torch.cat([first, -second], axis).flatten())
    return torch.nn.functional.normalize(torch.stack(tiles)).to(device)
