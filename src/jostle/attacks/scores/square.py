"""Square Attack for Linf (Andriushchenko et al. 2020): set one window to a corner, keep it if the score rises."""

import bisect
import math
from collections.abc import Callable

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.protocol import Candidate, Cohort, Reply, Search, where
from jostle.goals import Aim

ScoreLoss = Callable[[Reply, Cohort], Tensor]

PUBLISHED_HORIZON = 10_000  # steps
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # steps, in a run of that length
RESCORE_EVERY = 8  # steps, on a random model: a lucky score would otherwise never be beaten


def window_share(first: float, step: int, horizon: int) -> float:
    return math.ldexp(first, -bisect.bisect_left(_HALVINGS, int(PUBLISHED_HORIZON * step / max(horizon, 1))))


def log_odds(reply: Reply, cohort: Cohort) -> Tensor:
    return torch.where(reply.valid, cohort.aim.log_odds(reply.scores, cohort.labels), -math.inf)


def progress(reply: Reply, cohort: Cohort) -> Tensor:
    """The margin; toward a target, its log-odds, which do not stall when the leading rival changes."""
    return reply.margin if cohort.aim is Aim.LEAVE else log_odds(reply, cohort)


def square(
    cohort: Cohort,
    *,
    p_init: float = 0.8,
    steps: int | None = None,
    horizon: int | None = None,
    objective: ScoreLoss = progress,
) -> Search:
    """Windows shrink over `horizon` steps. Left out, it and `steps` follow the budget."""
    s, layout = cohort.state, Layout(cohort.shape, cohort.rows.device)
    stripes = cohort.random.signs(1, *layout.along(layout.channel, layout.spatial[-1]))[:, 0]
    s.point = torch.where(stripes > 0, cohort.region.high, cohort.region.low)
    s.value = objective((yield Candidate(s.point)), cohort)

    colours, axes = layout.along(layout.channel), len(layout.spatial)
    for step in cohort.steps(steps):
        draws = cohort.random.uniform(axes + math.prod(colours))
        window = layout.window(draws[:, :axes], layout.sides(window_share(p_init, step, horizon or cohort.budget)))
        up, low, high = (draws[:, axes:] < 0.5).view(-1, *colours), cohort.region.low, cohort.region.high
        trial = where(window, where(up, high, low), s.point)
        repeated = (trial - s.point).flatten(1).abs_().amax(1) == 0
        trial = where(window & spread_over(repeated, window), where(up, low, high), trial)

        value = objective((yield Candidate(trial)), cohort)
        better = value >= s.value  # ties too, to cross plateaus
        s.point, s.value = where(better, trial, s.point), torch.maximum(value, s.value)
        if cohort.noisy and step % RESCORE_EVERY == 0:
            s.value = objective((yield Candidate(s.point)), cohort)
