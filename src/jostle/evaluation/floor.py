"""Which survivors gradients might have broken, where the figure rests on calls alone. It is an estimate.

A search by calls falls short of the best point by a share that shrinks as its queries grow beside the number of values
in an input. So a survivor is within reach if it had little further to go, for that ratio.
"""

import math

import torch
from torch import Tensor

from jostle.evaluation import finders
from jostle.evaluation.context import ShardContext


def within_reach(context: ShardContext) -> Tensor:
    rows, limits = context.survivors, context.plan.thresholds
    if not len(rows) or not context.threat.eps.any():
        return rows[:0]
    effort = float(context.outcomes.queries[rows].median()) / (context.radius + 1) / context.x[0].numel()
    shortfall = _shortfall(context, rows, effort)
    wins = len(context.measurements.won_by(finders.SCORES, finders.LABELS))
    near = int((shortfall < 1).sum())
    # A model trained at this radius has many inputs just outside it. They are not all inside, if few have fallen.
    near = min(near, math.ceil(max(near * limits.floor_least_share, wins * limits.floor_wins / effort)))
    unforeseen = math.floor(limits.floor_of_wins * wins + limits.floor_of_near * near) + 1
    unforeseen += math.floor(limits.floor_of_plateau * _on_plateaus(context, rows))
    return rows[shortfall.argsort(stable=True)[: near + unforeseen]]


def _on_plateaus(context: ShardContext, rows: Tensor) -> int:
    if context.symptoms.scores_hide_progress():
        return 0
    return int((-context.outcomes.margin[rows] > context.plan.thresholds.floor_plateau * context.gained(rows)).sum())


def _shortfall(context: ShardContext, rows: Tensor, effort: float) -> Tensor:
    """How far each input had left to go, over how far the search may have fallen short."""
    outcomes, limits = context.outcomes, context.plan.thresholds
    always, more = limits.floor_by_labels
    by_labels = (outcomes.nearest_probe[rows] - 1) / (always + more / effort)
    if context.symptoms.scores_hide_progress():
        return by_labels
    always, more = limits.floor_by_scores
    left = -outcomes.margin[rows] / context.gained(rows).clamp(min=1e-30)
    by_scores = (left / (always + more / effort)).float()
    return torch.minimum(by_scores, by_labels) if context.symptoms.saturated() else by_scores
