"""Points that another tool found: each is checked against the threat, and then against the model."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Candidate, Cohort, Method, Search
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.candidates_outside import Candidates
from jostle.evaluation.launch import Guidance
from jostle.evaluation.stage import Stage
from jostle.evaluation.tally import Family
from jostle.spaces import Ball, Box

_ROUNDING = 1e-3  # Other tools' points often lie this share past the radius, by a float's last digits.


def try_candidates(context: StageContext) -> None:
    rows, measured = context.survivors, context.measured
    assert context.batch.candidates is not None
    region = context.judge.space(rows)
    points = context.batch.candidates.to(region.clean)[rows].view(len(rows), -1, *region.clean.shape[1:])
    given = ~points.flatten(2).isnan().any(2)
    points = torch.where(spread_over(given, points), points, region.clean[:, None])
    inside = torch.stack([_is_inside(region, one) for one in points.unbind(1)], 1)
    measured[Candidates].candidates_offered |= context.outcomes.indices(rows[given.any(1)])
    measured[Candidates].candidates_outside |= context.outcomes.indices(rows[(given & ~inside).any(1)])
    guidance = Guidance(Family.CANDIDATES, around=context.judge.space)
    launch.attack(context, guidance, Method(_in_turn), rows, context.spare, points=points, usable=given & inside)


def _is_inside(region: Ball, points: Tensor) -> Tensor:
    """Return which points are allowed, up to rounding. The model is asked about the nearest allowed point."""
    gap = (region.pull_in(points) - points).abs()
    slack = torch.maximum(_ROUNDING * region.share, 4 * torch.finfo(torch.float32).eps * points.abs().clamp(min=1))
    on_grid = region.resolution * (region.radius > 0) * (not isinstance(region, Box))
    return (gap <= torch.maximum(slack, on_grid * (1 - _ROUNDING))).flatten(1).all(1)


def _in_turn(cohort: Cohort) -> Search:
    for number in cohort.steps(cohort.state.points.shape[1]):
        yield Candidate(cohort.state.points[:, number], only=cohort.state.usable[:, number])


CANDIDATES = Stage(
    "candidates", try_candidates, lambda context: None if context.batch.candidates is None else "candidates were given"
)
