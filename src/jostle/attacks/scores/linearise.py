"""Measure all the slopes, and solve for the nearest boundary as DeepFool does. This suits few values and no radius."""

import math
from collections.abc import Generator

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Cohort, Probe, Reply, Search, where
from jostle.goals import Aim
from jostle.goals.aim import nearest_rivals
from jostle.spaces.ball import dot

_BUDGET_SHARE, _MOST_ROUNDS = 0.45, 4
_DIFFERENCE = 0.01  # A slope is measured over this share of the bounds.
_AT_ONCE = 16  # So many values are measured in one request.
_RIVALS = 9
_LINE_STEPS = 8


def linearised(cohort: Cohort) -> Search:
    values = math.prod(cohort.shape)
    rounds = min(_MOST_ROUNDS, int(_BUDGET_SHARE * cohort.budget / (values + _LINE_STEPS + 1)))
    region, going = cohort.region, cohort.live & (not cohort.noisy)
    rivals = nearest_rivals(cohort.clean_scores, cohort.labels, _RIVALS)
    aim_for = cohort.margin_to_aim_for()
    point, before = region.clean, torch.full_like(aim_for, math.inf)
    for _ in range(rounds):
        if not going.any():
            return
        reply = yield Probe(point[:, None].clone(), going)
        point, leads = reply.points[:, 0], _leads(cohort, reply.scores, rivals)[:, 0]
        slopes = yield from _slopes(cohort, point, leads, rivals, going)
        here = region.in_radii(point - region.clean)
        best, shortest = here, torch.full_like(before, math.inf)
        for rival, slope in enumerate(slopes.unbind(1)):
            needed = dot(slope, here) - leads[:, rival] + aim_for.to(leads)
            step = region.shortest_gaining(slope, needed)
            length = torch.where((dot(slope, step) > 0.99 * needed) & (needed > 0), region.extent(step), math.inf)
            best, shortest = where(length < shortest, step, best), torch.minimum(length, shortest)
        going = going & shortest.isfinite() & ((shortest / before - 1).abs() > 1e-3)
        point, before = (yield from _to_the_boundary(cohort, best, going)), shortest


def _leads(cohort: Cohort, scores: Tensor, rivals: Tensor) -> Tensor:
    """Return leads shaped (inputs, points, rivals). To reach a class there is one contest, against them all."""
    if cohort.aim is Aim.REACH:
        return cohort.aim.margin(scores, cohort.labels)[..., None].to(cohort.region.clean.dtype)
    followed = torch.cat([cohort.labels[:, None], rivals], 1)
    picked = scores.gather(2, followed[:, None].expand(-1, scores.shape[1], -1))
    return (picked[..., 1:] - picked[..., :1]).to(cohort.region.clean.dtype)


def _slopes(
    cohort: Cohort, point: Tensor, leads: Tensor, rivals: Tensor, going: Tensor
) -> Generator[Probe, Reply, Tensor]:
    """Return slopes per radius, shaped (inputs, rivals, ...). Each value moves toward the side with more room."""
    region, flat = cohort.region, point.flatten(1)
    size = torch.maximum(_DIFFERENCE * (region.ceiling - region.floor), region.resolution)
    moved = (point + size * torch.where(2 * point > region.floor + region.ceiling, -1, 1)).flatten(1)
    slopes = flat.new_zeros(*leads.shape, flat.shape[1])
    for chosen in torch.arange(flat.shape[1], device=flat.device).split(_AT_ONCE):
        alone = chosen[:, None] == torch.arange(flat.shape[1], device=flat.device)
        trials = torch.where(alone, moved[:, None], flat[:, None])
        reply = yield Probe(trials.view(len(point), -1, *cohort.shape), going)
        steps = reply.points.flatten(2)[:, :, chosen].diagonal(dim1=1, dim2=2) - flat[:, chosen]
        change = (_leads(cohort, reply.scores, rivals) - leads[:, None]) / steps[..., None]
        slopes[:, :, chosen] = torch.where((reply.valid & (steps != 0))[..., None], change, 0).mT
    return slopes.view(*leads.shape, *cohort.shape) * region.radius[:, None]


def _to_the_boundary(cohort: Cohort, step: Tensor, going: Tensor) -> Generator[Probe, Reply, Tensor]:
    """Search along the step by the secant through the clean input, and return the last point."""
    region, gap = cohort.region, -cohort.aim.margin(cohort.clean_scores, cohort.labels)
    for _ in range(_LINE_STEPS):
        margin = (yield Probe(region.moved(step)[:, None], going)).margin[:, 0]
        factor = ((gap + cohort.margin_to_aim_for()) / (gap + margin).clamp(min=1e-30)).clamp(0.7, 1.5)
        going = going & ((margin <= 0) | (factor < 0.998))
        if not going.any():
            break
        step = region.bounded(step * spread_over(torch.where(going, factor, 1), step).to(step))
    return region.moved(step)
