"""Decide whether a borrowed gradient has earned trust, by whether it predicts the model's real replies.

That a search along it finds little is no evidence: a useless gradient finds little too.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import replace
from statistics import median

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Reply, Search
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.launch import Guidance
from jostle.goals.aim import rival_scores

_TESTED_INPUTS = 12
_MOST_ROUGHNESS, _MOST_SHORTFALL, _MOST_BOUNDARY_MISS = 0.15, 1.15, 0.25
_TRUSTED_SHARE = 0.6  # A gradient must be within those limits at this share of the inputs tried.
_DIRECTIONS = 4
# Steps of a whole radius pass over rounding. Short ones serve an exact gradient of a model that is strongly curved.
_SCALES = (1.0, 1 / 16)
_LONG_STEP = 4.0  # This multiple of the scale makes rounding negligible beside a slope.
_NEAREST, _FARTHEST, _BISECTIONS = 1 / 16, 32.0, 8  # The decision boundary is sought between so many radii.

# Given points of the shape (inputs, count, ...), this asks for their scores, and says for which inputs all came.
Ask = Callable[[Cohort, Tensor], Generator[Probe, Reply, tuple[Tensor, Tensor, Tensor]]]


def predicts_the_scores(context: StageContext, guidance: Guidance) -> bool:
    """Return whether the gradient predicts how the model's own scores change."""
    return any(_predicts(context, guidance, _model_scores, scale) for scale in _SCALES)


def predicts_the_decisions(context: StageContext, guidance: Guidance) -> bool:
    """Return whether the borrowed scores change their answer where the model does, and follow their own gradient.

    This is the check for a model whose own scores show nothing, or are of another kind than the borrowed ones.
    """
    misses: list[float] = []
    _probe(context, guidance, lambda cohort: _measure_boundary_miss(cohort, misses))
    if not _mostly_under(misses, _MOST_BOUNDARY_MISS):
        return False
    return any(_predicts(context, guidance, _borrowed_scores, scale) for scale in _SCALES)


def _predicts(context: StageContext, guidance: Guidance, ask: Ask, scale: float) -> bool:
    roughness: list[float] = []
    shortfall: list[float] = []
    _probe(context, guidance, lambda cohort: _measure_errors(cohort, ask, scale, roughness, shortfall))
    return _mostly_under(roughness, _MOST_ROUGHNESS) and median(shortfall) < _MOST_SHORTFALL


def _mostly_under(values: list[float], limit: float) -> bool:
    return bool(values) and sum(value < limit for value in values) >= _TRUSTED_SHARE * len(values)


def _probe(context: StageContext, guidance: Guidance, search: Callable[[Cohort], Search]) -> None:
    rows = context.survivors[:_TESTED_INPUTS]
    launch.probe(context, replace(guidance, probing=True), Method(search), rows, context.spare // 4)


def _measure_errors(cohort: Cohort, ask: Ask, scale: float, roughness: list[float], shortfall: list[float]) -> Search:
    """Add two measures for each input. Neither depends on the scale of the borrowed scores.

    Roughness is the error of the prediction along noise, as a share of what a step along the gradient gains.
    Shortfall is what the model's true slope would gain, judged by its length, over what the gradient does gain.
    """
    region = cohort.region
    start = yield Candidate(region.clean + region.random_offset(cohort.random) / 4, cohort.margin)
    noise = cohort.random.signs(_DIRECTIONS, *cohort.shape) * torch.maximum(region.share, region.resolution)[:, None]
    along = torch.maximum(region.steepest(start.gradient).abs() / 2, region.resolution) * start.gradient.sign()
    steps = scale * torch.cat([along[:, None], noise, _LONG_STEP * noise], 1)
    points, scores, valid = yield from ask(cohort, start.points[:, None] + torch.cat([steps, -steps], 1))

    rival = rival_scores(start.guide, cohort.labels).argmax(1).clamp(max=scores.shape[2] - 1)
    pair = torch.stack([rival, cohort.labels], 1)[:, None].expand(-1, scores.shape[1], -1)
    leads = cohort.aim.sign * torch.sub(*scores.gather(2, pair).unbind(2))
    parts = [1, _DIRECTIONS, _DIRECTIONS]
    gain, short, long = torch.sub(*leads.chunk(2, 1)).double().split(parts, 1)
    moves = torch.sub(*points.chunk(2, 1)) * start.gradient[:, None]
    promised = moves.flatten(2).sum(2).double()
    _, short_promised, long_promised = (promised * gain / promised[:, :1]).split(parts, 1)

    error = (short - short_promised).square().mean(1).sqrt()
    length_ratio = long.norm(dim=1) / long_promised.norm(dim=1)
    for measures, values in ((roughness, error / gain[:, 0]), (shortfall, length_ratio)):
        doubted = torch.where(gain[:, 0] > 0, values, math.inf).nan_to_num(math.inf)
        measures += doubted[valid & start.valid].tolist()


def _model_scores(cohort: Cohort, points: Tensor) -> Generator[Probe, Reply, tuple[Tensor, Tensor, Tensor]]:
    reply = yield Probe(points)
    return reply.points, reply.scores, reply.valid.all(1)


def _borrowed_scores(cohort: Cohort, points: Tensor) -> Generator[Probe, Reply, tuple[Tensor, Tensor, Tensor]]:
    """Borrowed scores come only with a gradient, and so for one point at a time."""
    replies = []
    for point in points.split(1, 1):
        replies.append((yield Probe(point, loss=cohort.margin)))
    valid = torch.cat([reply.valid for reply in replies], 1).all(1)
    return torch.cat([reply.points for reply in replies], 1), torch.stack([reply.guide for reply in replies], 1), valid


def _measure_boundary_miss(cohort: Cohort, misses: list[float]) -> Search:
    """Find where the model's answer changes along the gradient, and add how far the borrowed margin is from zero there.

    That is a share of the borrowed margin at the input. An input where neither answer changes adds nothing.
    """
    region = cohort.region
    start = yield Candidate(region.clean, cohort.margin)
    direction = region.steepest(start.gradient)
    near, far = (torch.full_like(start.loss, end) for end in (_NEAREST, _FARTHEST))
    margin_before, margin_after = start.loss, torch.full_like(start.loss, math.inf)
    valid = start.valid
    for _ in range(_BISECTIONS):
        middle = (near * far).sqrt()
        point = region.clean + spread_over(middle, direction).to(direction) * direction
        reply = yield Probe(point[:, None], loss=cohort.margin)
        fooled = reply.margin[:, 0] > 0
        near, far = torch.where(fooled, near, middle), torch.where(fooled, middle, far)
        margin_before = torch.where(fooled, margin_before, reply.loss)
        margin_after = torch.where(fooled, reply.loss, margin_after)
        valid = valid & reply.valid[:, 0]
    miss = torch.maximum(margin_before, -margin_after).clamp(min=0) / start.loss.abs()
    is_evidence = valid & (margin_after.isfinite() | (margin_before > 0))
    misses += miss.nan_to_num(math.inf)[is_evidence].tolist()
