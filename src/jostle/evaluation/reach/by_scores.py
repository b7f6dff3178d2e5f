"""Estimate from scores what a gradient would still gain at the search's best point, in Linf or L2."""

import torch
from torch import Tensor

from jostle.attacks.protocol import Cohort
from jostle.evaluation.reach import linearity, noise
from jostle.evaluation.reach.leads import MOST_OPENING_QUERIES, Estimate, Leads, Probing, batches
from jostle.evaluation.thresholds import Thresholds
from jostle.streams import Streams

_GROUPS = 32
_GROUPS_TOLERANCE = 1.5  # By chance alone, groups of values may move the scores so much more than a sample foretells.
_STEEPEST_RIVAL = 1.5  # With rounded scores, a rival is taken to gain at most so many times what the nearest does.
_FINE_ENOUGH = 0.25  # Rounding and noise must be under this share of one value's effect for that effect to be read.


def most_queries(norm: str, probes: int) -> int:
    opening = MOST_OPENING_QUERIES + linearity.QUERIES
    return opening + probes if norm == "l2" else opening + _GROUPS + probes + probes // 2


def measure(cohort: Cohort, point: Tensor, probes: int, limits: Thresholds) -> Probing[Estimate]:
    random = cohort.random.for_rows(slice(None), purpose=1)
    leads = yield from Leads.around(cohort, point)
    check = yield from linearity.check_linearity(leads, random)
    errors = limits.reach_standard_errors
    if cohort.region.name == "l2":
        gain = torch.full_like(leads.gained, torch.nan)
    else:
        gain = yield from _gain_by_flips(leads, random, probes, errors)
        probes //= 2
    unknown = gain.isnan().any(1)
    by_length = yield from _gain_by_length(leads, random, check.step.where(unknown, torch.nan), probes, errors)
    # A flip takes a value all the way, but these steps take each a small part of it, so curvature can hide from them.
    by_length *= 1 + limits.reach_for_curvature * (1 - check.far_agreement[:, None]).square()
    gain = torch.where(unknown[:, None], by_length, gain)
    most = _STEEPEST_RIVAL * (leads.gained + gain)[:, :1] - leads.gained
    gain = torch.where(check.is_rounded[:, None], torch.minimum(gain, most.clamp(min=0)), gain)
    # The slope is taken to be the geometric mean of the one here and the steepest that longer steps met.
    distance = leads.distance(gain * check.steepening.sqrt()[:, None]) / limits.reach_beyond_linear
    near, far = limits.linear_agreement
    return Estimate(distance, is_linear=(check.near_agreement > near) & (check.far_agreement > far))


def _gain_by_length(leads: Leads, random: Streams, step: Tensor, probes: int, errors: float) -> Probing[Tensor]:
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
    other_slope *= 1 + errors / (2 * probes) ** 0.5
    longest_step = 1 if region.name == "l2" else noise.movable(region).sum(1, keepdim=True).sqrt()
    return (longest_step * torch.hypot(known_slope, other_slope) - leads.gained).clamp(min=0)


def _gain_by_flips(leads: Leads, random: Streams, probes: int, errors: float) -> Probing[Tensor]:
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
    gain = values * (mean + errors * (variance * (1 / sampled - 1 / values)).sqrt())

    # The sample may lack a few values that matter far more than the rest, so every value is also flipped in a group.
    group = (random.uniform(len(places)) * _GROUPS).long()[:, None]
    together = yield from leads.changes_from_moving(lambda numbers: group == numbers[:, None], far_end, _GROUPS)
    usual_effect = (_GROUPS * together.var(1) / values).sqrt()
    sampled_effect = (flips.square().sum(1) / sampled).sqrt()
    missed = (usual_effect / (_GROUPS_TOLERANCE * sampled_effect)).nan_to_num(1, posinf=1).clamp(min=1)

    finest = flips[..., 0].abs().where(flips[..., 0] != 0, torch.inf).amin(1)
    is_fine = torch.maximum(finest, leads.noise[:, 0]) < _FINE_ENOUGH * usual_effect[:, 0]
    return torch.where(is_fine[:, None], gain * missed, torch.nan)
