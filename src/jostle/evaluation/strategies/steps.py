"""Attack a model of steps, such as a binarised network, by the gradient of a copy in which the steps are smooth."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from jostle.attacks.gradient.descent import QUICK
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics import trust
from jostle.evaluation.diagnostics.borrowed_gradients import BorrowedGradients
from jostle.evaluation.diagnostics.zero_gradient import gradient_is_useless
from jostle.evaluation.launch import Guidance
from jostle.evaluation.strategies import restarts
from jostle.evaluation.tally import Family
from jostle.models.gradients.bpda import View
from jostle.spaces import Ball

_SHRINKING = (0.7, 0.92)  # With no radius, each of these shares of an input's distance is tried until it fails.
_MOST_SHRINKS = 10


def through_the_steps(context: StageContext, view: View, trusted: bool) -> None:
    """`trusted` says whether the view's plain gradient predicts the model. Then one short run is enough."""
    if not context.measured[BorrowedGradients].has_steps or not len(context.survivors):
        return
    if not trusted and not gradient_is_useless(context.measured):
        trusted = trust.predicts_the_scores(context, Guidance(Family.GRADIENT))
    context.measured[BorrowedGradients].steps_defy_gradients |= not trusted

    streams, schedule = context.streams, context.schedule
    context.streams = f"{streams}, smooth"
    guidance = _smoothed(context, view, context.contested_space)
    if not launch.is_by_descent(context):
        later_rounds = () if trusted else schedule.later_smooth_rounds
        restarts.restart_rounds(context, guidance, [schedule.first_smooth_round, *later_rounds])
    else:
        restarts.descend(context, guidance, QUICK if trusted else None)
        if not trusted and not context.threat.space.sparse:
            _close_in(context, view)
    context.streams = streams


def _smoothed(context: StageContext, view: View, region_of: Callable[[Tensor], Ball]) -> Guidance:
    """Return guidance whose noise is in proportion to the region that is searched."""

    def reach(index: Tensor) -> Tensor:
        return region_of(index - context.batch.start).share

    return launch.bpda_guidance(context, replace(view, smoothed_over=reach))


def _close_in(context: StageContext, view: View) -> None:
    """Search ever smaller balls. Descent relies on a slope to say how far the boundary is, and steps belie that."""
    streams, rules = context.streams, context.schedule.later_smooth_rounds[0]
    for share in _SHRINKING:

        def smaller(rows: Tensor, share: float = share) -> Ball:
            return context.contested_space(rows).sized(torch.full_like(rows, share, dtype=torch.float64))

        guidance = replace(_smoothed(context, view, smaller), around=smaller)
        rows = context.survivors
        for number in range(_MOST_SHRINKS):
            context.streams = f"{streams} {share} {number}"
            rows = restarts.run_against_all_rivals(context, guidance, rules, rows)
