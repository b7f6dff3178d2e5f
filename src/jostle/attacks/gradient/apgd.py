"""Auto-PGD (Croce and Hein 2020): gradient steps with momentum, halved whenever progress stalls."""

import math
from collections.abc import Callable, Generator

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Candidate, Cohort, Reply, Search, where
from jostle.goals.aim import nearest_rivals

Loss = Callable[[Cohort, Tensor, Tensor], Tensor]  # of the cohort, some scores, and the rows they belong to


def rival_margin(cohort: Cohort, scores: Tensor, rows: Tensor) -> Tensor:
    return cohort.aim.lead_of(cohort.state.rival[rows], scores, cohort.labels[rows])


def rival_ratio(cohort: Cohort, scores: Tensor, rows: Tensor) -> Tensor:
    """Targeted DLR. It needs four classes; with fewer, the plain margin serves."""
    if scores.shape[1] < 4:
        return rival_margin(cohort, scores, rows)
    top = scores.topk(4, 1).values
    return rival_margin(cohort, scores, rows) / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


def margin_ratio(cohort: Cohort, scores: Tensor, rows: Tensor) -> Tensor:
    """Untargeted DLR. It needs three classes; with two, the plain margin serves."""
    if scores.shape[1] < 3:
        return cohort.margin(scores, rows)
    top = scores.topk(3, 1).values
    return cohort.margin(scores, rows) / (top[:, 0] - top[:, 2] + 1e-12)


def _averaged(candidate: Candidate, draws: int) -> Generator[Candidate, Reply, tuple[Tensor, Tensor]]:
    """The loss and its gradient, over several calls to a model that may be random."""
    reply = yield candidate
    loss, gradient, valid = reply.loss, reply.gradient, reply.valid
    for count in range(2, draws + 1):
        reply = yield candidate
        loss, gradient = loss.lerp(reply.loss, 1 / count), gradient.lerp(reply.gradient, 1 / count)
        valid = valid & reply.valid
    return torch.where(valid, loss, -math.inf), gradient


def _checkpoints(steps: int) -> dict[int, int]:
    """The steps after which progress is judged, each with the number of steps since the last."""
    gap, shrink, least = (max(1, int(share * steps)) for share in (0.22, 0.03, 0.06))
    found, at = {}, 0
    while at < steps:
        at += gap
        found[at], gap = gap, max(gap - shrink, least)
    return found


def climb(cohort: Cohort, loss: Loss, steps: int, rho: float = 0.75, draws: int = 1) -> Search:
    """One run from a random start. The step is halved unless more than the share `rho` of steps raised the loss."""
    s, checkpoints = cohort.state, _checkpoints(steps)

    def objective(scores: Tensor, rows: Tensor) -> Tensor:
        return loss(cohort, scores, rows)

    s.point = s.previous = s.best = cohort.region.pull_in(
        cohort.region.clean + cohort.region.random_offset(cohort.random)
    )
    s.value, s.gradient = yield from _averaged(Candidate(s.point, objective), draws)
    s.best_value = s.judged_value = s.value
    s.best_gradient = s.gradient
    s.size, s.rises = s.point.new_full(s.value.shape, 2), torch.zeros_like(s.value)
    s.halved = torch.ones_like(cohort.live)

    for step in cohort.steps(steps):
        region = cohort.region
        ahead = region.pull_in(torch.addcmul(s.point, spread_over(s.size, s.point), region.steepest(s.gradient)))
        if step:
            ahead = region.pull_in(ahead.mul_(0.75).add_(s.point, alpha=0.5).sub_(s.previous, alpha=0.25))
        value, gradient = yield from _averaged(Candidate(ahead, objective), draws)
        s.rises = s.rises + (value > s.value)
        s.previous, s.point, s.gradient, s.value = s.point, ahead, gradient, value

        better = value > s.best_value
        s.best, s.best_gradient = where(better, s.point, s.best), where(better, s.gradient, s.best_gradient)
        s.best_value = torch.maximum(value, s.best_value)
        if gap := checkpoints.get(step + 1):
            s.halved = (s.rises <= rho * gap) | (~s.halved & (s.best_value <= s.judged_value))
            s.size = torch.where(s.halved, s.size / 2, s.size)
            s.point, s.gradient = where(s.halved, s.best, s.point), where(s.halved, s.best_gradient, s.gradient)
            s.judged_value, s.rises = s.best_value, torch.zeros_like(s.rises)


def apgd(cohort: Cohort, *, steps: int = 100, rivals: int = 9) -> Search:
    """Cross-entropy first, then one run toward each of the nearest rival classes."""
    s = cohort.state
    steps = max(1, min(steps, cohort.budget - 1))
    s.rivals = nearest_rivals(s.clean_scores, cohort.labels, rivals)
    yield from climb(cohort, Cohort.log_odds, steps)
    for rank in range(s.rivals.shape[1]):
        s.rival = s.rivals[:, rank]
        yield from climb(cohort, rival_ratio, steps)
