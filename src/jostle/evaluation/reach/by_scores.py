"""Estimate from scores what a gradient would still gain at the search's best point, in Linf or L2."""

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort
from jostle.evaluation.reach import linearity, noise
from jostle.evaluation.reach.leads import BEYOND_LINEAR, MOST_OPENING_QUERIES, Estimate, Leads, Probing, batches
from jostle.spaces import Ball
from jostle.spaces.l2 import L2Ball
from jostle.streams import Streams

_STANDARD_ERRORS = 0.75  # So many are added to a gain that was estimated from a sample.
_FOR_CURVATURE = 0.6  # A gain grows by this share if long steps have nothing in common with short ones.
# Where a model is linear, the changes along short steps correlate so well with those along middling and long ones.
_LINEAR_AGREEMENT = 0.75, 0.35
_GROUPS = 32
_GROUPS_TOLERANCE = 1.5  # By chance alone, groups of values may move the scores so much more than a sample foretells.
_STEEPEST_RIVAL = 1.5  # With rounded scores, a rival is taken to gain at most so many times what the nearest does.
_FINE_ENOUGH = 0.25  # Rounding and noise must be under this share of one value's effect for that effect to be read.


def most_queries(space: type[Ball], probes: int) -> int:
    opening = MOST_OPENING_QUERIES + linearity.QUERIES
    return opening + probes if space is L2Ball else opening + _GROUPS + probes + probes // 2


def measure(cohort: Cohort, point: Tensor, probes: int) -> Probing[Estimate]:
    random = cohort.random.for_rows(slice(None), purpose=1)
    leads = yield from Leads.around(cohort, point)
    check = yield from linearity.check_linearity(leads, random)
    if isinstance(cohort.region, L2Ball):
        gain = torch.full_like(leads.gained, torch.nan)
    else:
        gain = yield from _gain_by_flips(leads, random, probes)
        probes //= 2
    unknown = gain.isnan().any(1)
    by_length = yield from _gain_by_length(leads, random, check.step.where(unknown, torch.nan), probes)
    # A flip takes a value all the way, but these steps take each a small part of it, so curvature can hide from them.
    by_length *= 1 + _FOR_CURVATURE * (1 - check.far_agreement[:, None]).square()
    gain = torch.where(unknown[:, None], by_length, gain)
    most = _STEEPEST_RIVAL * (leads.gained + gain)[:, :1] - leads.gained
    gain = torch.where(check.is_rounded[:, None], torch.minimum(gain, most.clamp(min=0)), gain)
    # The slope is taken to be the geometric mean of the one here and the steepest that longer steps met.
    distance = leads.distance(gain * check.steepening.sqrt()[:, None]) / BEYOND_LINEAR
    near, far = _LINEAR_AGREEMENT
    return Estimate(distance, is_linear=(check.near_agreement > near) & (check.far_agreement > far))


def _gain_by_length(leads: Leads, random: Streams, step: Tensor, probes: int) -> Probing[Tensor]:
    """Return the further gain that the gradient's L2 length allows. In Linf, that is a loose upper bound.

    The slope from the input to the best point is known, so only the rest of the gradient has a sampling error.
    """
    cohort, region, asked = leads.cohort, leads.cohort.region, step.isfinite()
    if not (asked & cohort.live).any():
        return torch.full_like(leads.gained, torch.nan)
    offset = region.in_radii(leads.point - region.clean).flatten(1).float()
    offset_length = offset.norm(dim=1, keepdim=True).clamp(min=1e-12)
    heading, known_slope = offset / offset_length, leads.gained.where(offset.any(1, keepdim=True), 0) / offset_length
    sizes = noise.step_sizes(region, step.nan_to_num(0))[:, None]
    unexplained, squares = [], []
    for numbers in batches(cohort, probes):
        points = leads.point[:, None] + random.signs(len(numbers), *cohort.shape) * sizes
        moves, change = yield from leads.changes(points, asked)
        along = noise.in_radii(region, moves).float() @ heading[..., None]
        unexplained.append(change - along * known_slope[:, None])
        squares.append(noise.mean_square(region, moves).float())
    other_slope = torch.cat(unexplained, 1).std(1) / torch.cat(squares, 1).mean(1, keepdim=True).sqrt()
    other_slope *= 1 + _STANDARD_ERRORS / (2 * probes) ** 0.5
    longest_step = 1 if isinstance(region, L2Ball) else noise.movable(region).sum(1, keepdim=True).sqrt()
    return (longest_step * torch.hypot(known_slope, other_slope) - leads.gained).clamp(min=0)


def _gain_by_flips(leads: Leads, random: Streams, probes: int) -> Probing[Tensor]:
    """Return the further gain in a box, or NaN where the scores are too coarse to show the effect of one value.

    It is the sum, over all values, of what each would gain at its better end. A sample of the values estimates that
    sum. These probes stay in the ball and on its grid.
    """
    region, point = leads.cohort.region, leads.point
    far_end = torch.where(point > region.middle, region.low, region.high)
    near_end = torch.where(point > region.middle, region.high, region.low)
    free = noise.movable(region)
    places, probes = torch.arange(free.shape[1], device=free.device), min(probes, free.shape[1])
    sample = (random.uniform(len(places)) + free).topk(probes, 1).indices
    flips = yield from leads.changes_from_moving(lambda numbers: sample[:, numbers, None] == places, far_end, probes)

    in_sample = free.gather(1, sample)[..., None]
    values, sampled = free.sum(1, keepdim=True), in_sample.sum(1)
    flips = flips * in_sample
    way_back = ((near_end - point) / (far_end - point)).nan_to_num(0).flatten(1).gather(1, sample).float()
    gains = torch.maximum(flips, flips * way_back[..., None])
    mean = gains.sum(1) / sampled
    variance = (gains.square().sum(1) / sampled - mean.square()).clamp(min=0)
    gain = values * (mean + _STANDARD_ERRORS * (variance * (1 / sampled - 1 / values)).sqrt())

    # The sample may lack a few values that matter far more than the rest, so every value is also flipped in a group.
    group = (random.uniform(len(places)) * _GROUPS).long()[:, None]
    together = yield from leads.changes_from_moving(lambda numbers: group == numbers[:, None], far_end, _GROUPS)
    usual_effect = (_GROUPS * together.var(1) / values).sqrt()
    sampled_effect = (flips.square().sum(1) / sampled).sqrt()
    missed = (usual_effect / (_GROUPS_TOLERANCE * sampled_effect)).nan_to_num(1, posinf=1).clamp(min=1)

    finest = flips[..., 0].abs().where(flips[..., 0] != 0, torch.inf).amin(1)
    is_fine = torch.maximum(finest, leads.noise[:, 0]) < _FINE_ENOUGH * usual_effect[:, 0]
    return torch.where(is_fine[:, None], gain * missed, torch.nan)
