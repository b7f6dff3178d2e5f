"""Simultaneous perturbation with Adam steps (Uesato et al. 2018)."""

import math
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Reply, Search
from jostle.spaces import Ball

ScoreLoss = Callable[[Reply, Cohort], Tensor]

_VALUES_AT_ONCE = 2**18  # in the sign patterns of one input, so memory does not follow the number of pairs


def _margin(reply: Reply, cohort: Cohort) -> Tensor:
    return reply.margin


def _pairs_at_once(pairs: int, features: int) -> int:
    return min(pairs, max(4, _VALUES_AT_ONCE // features))


def estimate_gradient(
    cohort: Cohort, point: Tensor, delta: Tensor, pairs: int, objective: ScoreLoss = _margin
) -> Generator[Probe, Reply, Tensor]:
    total, at_once = torch.zeros_like(point), _pairs_at_once(pairs, point[0].numel())
    centre = _with_room(cohort.region, point, delta)  # a pair cut off at a bound would show half the slope
    for done in range(0, pairs, at_once):
        signs = cohort.random.signs(min(at_once, pairs - done), *cohort.shape).to(point.dtype)
        reply = yield Probe.around(centre, signs, delta)
        ahead, behind = objective(reply, cohort).chunk(2, 1)
        difference = torch.where(torch.logical_and(*reply.valid.chunk(2, 1)), ahead - behind, 0).to(point.dtype)
        total += (difference[:, None] @ signs.flatten(2)).view_as(total)
    return torch.where(delta > 0, total / (2 * pairs * delta), 0)


def spsa(
    cohort: Cohort,
    *,
    pairs: int,
    steps: int | None = None,
    delta: Tensor | float | None = None,
    lr: Tensor | float | None = None,
    _objective: ScoreLoss = _margin,
) -> Search:
    """`delta` and `lr` are in the data's units and are used as given. Left out, they follow the radius."""
    s, region = cohort.state, cohort.region
    steps = max(1, cohort.budget // (2 * pairs + 1)) if steps is None else steps
    s.point, s.momentum, s.energy = region.clean, torch.zeros_like(region.clean), torch.zeros_like(region.clean)
    s.delta = (region.share * DELTA if delta is None else torch.as_tensor(delta).to(s.point)).expand_as(s.point)
    s.lr = (region.share * starting_rate(steps) if lr is None else torch.as_tensor(lr).to(s.point)).expand_as(s.point)
    if delta is None:
        s.delta = torch.maximum(s.delta, region.resolution)

    for step in cohort.steps(steps):
        gradient = yield from estimate_gradient(cohort, s.point, s.delta, pairs, _objective)
        if delta is None:  # on a plateau, look further
            flat = spread_over(gradient.flatten(1).abs().amax(1) == 0, gradient)
            s.delta = torch.where(flat & (s.delta < 2 * cohort.region.share), 2 * s.delta, s.delta)

        s.momentum.lerp_(gradient, 0.1)
        s.energy.lerp_(gradient.square(), 0.001)
        direction = s.momentum / (1 - 0.9 ** (step + 1)) / ((s.energy / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8)
        settling = 0.55 + 0.45 * math.cos(math.pi * step / steps) if lr is None else 1
        s.point = cohort.region.pull_in(torch.addcmul(s.point, s.lr, direction, value=settling))
        yield Candidate(s.point)


DELTA = 0.25  # in radii


def starting_rate(steps: int) -> float:
    """In radii. Few steps must be long ones, to cross the ball at all."""
    return min(1.0, max(0.5, 5 / max(steps, 1)))


def method(pairs: int = 32, **settings: Any) -> Method:
    search = partial(spsa, pairs=pairs, **settings)
    return Method(search, name="spsa", footprint=lambda values: 2 * _pairs_at_once(pairs, values))


def _with_room(region: Ball, points: Tensor, reach: Tensor) -> Tensor:
    """Return the nearest points from which a probe can go `reach` both ways, as far as the bounds allow."""
    reach = torch.minimum(reach, (region.ceiling - region.floor) / 2)
    return torch.maximum(points, region.floor + reach).clamp_(max=region.ceiling - reach)
