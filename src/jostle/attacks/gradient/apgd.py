"""Auto-PGD (Croce and Hein 2020) takes gradient steps with momentum, and halves them whenever progress stalls."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Candidate, Cohort, Reply, Search, State, where
from jostle.goals.aim import nearest_rivals

CohortLoss = Callable[[Cohort, Tensor, Tensor], Tensor]  # It takes the cohort, scores, and the rows they belong to.


@dataclass
class _Rivals(State):
    classes: Tensor  # Each input's rival classes are in order, from the nearest.


class _APGDState(State):
    def __init__(self, point: Tensor, value: Tensor, gradient: Tensor) -> None:
        self.point = self.previous = self.best = point
        self.value = self.best_value = value  # These are losses.
        self.gradient = self.best_gradient = gradient
        self.size = point.new_full(value.shape, 2)  # A step is so many radii long.
        self.judged_value = value  # This was the best value at the last checkpoint.
        self.rises = torch.zeros_like(value)  # So many steps have raised the loss since then.
        self.halved = torch.ones_like(value, dtype=torch.bool)  # The step was halved there.


def _rival_ratio(rivals: _Rivals, rank: int, cohort: Cohort, scores: Tensor, rows: Tensor) -> Tensor:
    """Return the targeted DLR loss. It needs four classes; with fewer, the rival's plain lead serves."""
    lead = cohort.aim.lead_of(rivals.classes[rows, rank], scores, cohort.labels[rows])
    if scores.shape[1] < 4:
        return lead
    first, _, third, fourth = scores.topk(4, 1).values.unbind(1)
    return lead / (first - (third + fourth) / 2 + 1e-12)


def margin_ratio(cohort: Cohort, scores: Tensor, rows: Tensor) -> Tensor:
    """Return the untargeted DLR loss. It needs three classes; with two, the plain margin serves."""
    if scores.shape[1] < 3:
        return cohort.margin(scores, rows)
    first, _, third = scores.topk(3, 1).values.unbind(1)
    return cohort.margin(scores, rows) / (first - third + 1e-12)


def _averaged(candidate: Candidate, draws: int) -> Generator[Candidate, Reply, tuple[Tensor, Tensor, Tensor]]:
    """Return the projected point, its loss and its gradient. The last two are means, for a model that may be random."""
    reply = yield candidate
    loss, gradient, valid = reply.loss, reply.gradient, reply.valid
    for count in range(2, draws + 1):
        reply = yield candidate
        loss, gradient = loss.lerp(reply.loss, 1 / count), gradient.lerp(reply.gradient, 1 / count)
        valid = valid & reply.valid
    return reply.points, torch.where(valid, loss, -math.inf), gradient


def _checkpoints(steps: int) -> dict[int, int]:
    """Return the steps after which progress is judged, each with the number of steps since the last."""
    gap, shrink, least = (max(1, int(share * steps)) for share in (0.22, 0.03, 0.06))
    found, at = {}, 0
    while at < steps:
        at += gap
        found[at], gap = gap, max(gap - shrink, least)
    return found


def climb(cohort: Cohort, loss: CohortLoss, steps: int, rho: float = 0.75, draws: int = 1) -> Search:
    """Run once from a random start. The step is halved unless more than the share `rho` of steps raised the loss."""
    objective, checkpoints, point = partial(loss, cohort), _checkpoints(steps), cohort.random_point()
    _, value, gradient = yield from _averaged(Candidate(point, objective), draws)
    state = cohort.track(_APGDState(point, value, gradient))
    for step in cohort.steps(steps):
        region, size = cohort.region, spread_over(state.size, state.point)
        ahead = torch.addcmul(state.point, size, region.steepest(state.gradient))
        if step:
            ahead = region.pull_in(ahead).mul_(0.75).add_(state.point, alpha=0.5).sub_(state.previous, alpha=0.25)
        if step == steps - 1:  # No step follows, so the last point needs no gradient.
            for _ in range(draws):
                yield Candidate(ahead)
            return
        projected, value, gradient = yield from _averaged(Candidate(ahead, objective), draws)
        ahead = region.pull_in(ahead) if region.rounds else projected  # Rounded points would lose the small steps.
        state.rises = state.rises + (value > state.value)
        state.previous, state.point, state.gradient, state.value = state.point, ahead, gradient, value

        better = value > state.best_value
        state.best = where(better, state.point, state.best)
        state.best_gradient = where(better, state.gradient, state.best_gradient)
        state.best_value = torch.maximum(value, state.best_value)
        if gap := checkpoints.get(step + 1):
            state.halved = (state.rises <= rho * gap) | (~state.halved & (state.best_value <= state.judged_value))
            state.size = torch.where(state.halved, state.size / 2, state.size)
            state.point = where(state.halved, state.best, state.point)
            state.gradient = where(state.halved, state.best_gradient, state.gradient)
            state.judged_value, state.rises = state.best_value, torch.zeros_like(state.rises)


def climb_toward_each_rival(cohort: Cohort, most: int, steps: int, rho: float = 0.75, draws: int = 1) -> Search:
    rivals = cohort.track(_Rivals(nearest_rivals(cohort.clean_scores, cohort.labels, most)))
    for rank in range(rivals.classes.shape[1]):
        yield from climb(cohort, partial(_rival_ratio, rivals, rank), steps, rho, draws)


def apgd(cohort: Cohort, *, steps: int = 100, rivals: int = 9) -> Search:
    """Make one run on cross-entropy, and then one toward each of the nearest rival classes."""
    steps = max(1, min(steps, cohort.budget - 1))
    yield from climb(cohort, Cohort.log_odds, steps)
    yield from climb_toward_each_rival(cohort, rivals, steps)
