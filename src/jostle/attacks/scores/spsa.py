"""SPSA (Uesato et al. 2018) estimates the gradient from pairs of random probes, and takes Adam steps."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Reply, ScoreLoss, Search, State
from jostle.sizes import sizes_for
from jostle.spaces import Ball
from jostle.spaces.linf import LinfBall
from jostle.spaces.smooth import SmoothBall

DELTA = 0.25  # By default, a probe goes so many radii each way.
_FEWEST_AT_ONCE = 4  # Even the largest inputs are asked about so many pairs at a time.


@dataclass
class _SPSAState(State):
    point: Tensor
    delta: Tensor
    lr: Tensor
    mean: Tensor  # These are Adam's running means of the gradient, and of its square.
    mean_square: Tensor


def margin(reply: Reply, cohort: Cohort) -> Tensor:
    return reply.margin


def _pairs_at_once(points: Tensor) -> int:
    """The sign patterns hold about as many values as a full cohort, so memory does not follow the number of pairs."""
    return max(_FEWEST_AT_ONCE, sizes_for(points.device).cohort_values // points.numel())


def _pairs_around(point: Tensor, signs: Tensor, size: Tensor) -> Probe:
    """The points ahead come first, and then the points behind."""
    count = signs.shape[1]
    points = point.new_empty(len(point), 2 * count, *point.shape[1:])
    torch.addcmul(point[:, None], signs, size[:, None], out=points[:, :count])
    torch.addcmul(point[:, None], signs, size[:, None], value=-1, out=points[:, count:])
    return Probe(points)


def estimate_gradient(
    cohort: Cohort, point: Tensor, delta: Tensor, pairs: int, objective: ScoreLoss = margin
) -> Generator[Probe, Reply, Tensor]:
    total, at_once = torch.zeros_like(point), _pairs_at_once(point)
    centre = _with_room(cohort.region, point, delta)  # A pair that a bound cut off would show half the slope.
    for done in range(0, pairs, at_once):
        signs = cohort.random.signs(min(at_once, pairs - done), *cohort.shape).to(point.dtype)
        reply = yield _pairs_around(centre, signs, delta)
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
    _objective: ScoreLoss = margin,
) -> Search:
    """`delta` and `lr` are in the data's units and are used as given. Left out, they follow the radius."""
    region, clean = cohort.region, cohort.region.clean
    steps = max(1, cohort.budget // (2 * pairs + 1)) if steps is None else steps
    sizes = (region.share * DELTA if delta is None else torch.as_tensor(delta).to(clean)).expand_as(clean)
    rates = (region.share * starting_rate(steps) if lr is None else torch.as_tensor(lr).to(clean)).expand_as(clean)
    state = cohort.track(_SPSAState(clean, sizes, rates, torch.zeros_like(clean), torch.zeros_like(clean)))
    if delta is None:
        state.delta = torch.maximum(state.delta, region.resolution)

    for step in cohort.steps(steps):
        gradient = yield from estimate_gradient(cohort, state.point, state.delta, pairs, _objective)
        if delta is None:  # Look further on a plateau.
            flat = spread_over(gradient.flatten(1).abs().amax(1) == 0, gradient)
            state.delta = torch.where(flat & (state.delta < 2 * cohort.region.share), 2 * state.delta, state.delta)

        state.mean.lerp_(gradient, 0.1)
        state.mean_square.lerp_(gradient.square(), 0.001)
        scale = (state.mean_square / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8
        direction = state.mean / (1 - 0.9 ** (step + 1)) / scale
        settling = 0.55 + 0.45 * math.cos(math.pi * step / steps) if lr is None else 1
        state.point = cohort.region.pull_in(torch.addcmul(state.point, state.lr, direction, value=settling))
        yield Candidate(state.point)


def starting_rate(steps: int) -> float:
    """Return Adam's rate in radii. Few steps must be long ones, to cross the ball at all."""
    return min(1.0, max(0.5, 5 / max(steps, 1)))


def method(pairs: int = 32, **settings: Any) -> Method:
    search = partial(spsa, pairs=pairs, **settings)
    balls = LinfBall, SmoothBall
    return Method(search, name="spsa", balls=balls, footprint=lambda values: 2 * min(pairs, _FEWEST_AT_ONCE))


def _with_room(region: Ball, points: Tensor, reach: Tensor) -> Tensor:
    """Return the nearest points from which a probe can go `reach` both ways, as far as the bounds allow."""
    reach = torch.minimum(reach, (region.ceiling - region.floor) / 2)
    return torch.maximum(points, region.floor + reach).clamp_(max=region.ceiling - reach)
