"""A success counts only when a fresh call on the stored point agrees."""

import math

import torch
from torch import Tensor

from jostle.attacks.protocol import margin
from jostle.engine.ledger import Ledger
from jostle.models.oracle import Oracle
from jostle.threat import Threat

DRAWS = 16  # for a random model
MOST = 12  # of which this many must be fooled


def rounding_noise(oracle: Oracle, scores: Tensor, same_batch: bool = False) -> Tensor:
    """How far another batch size might move a margin, or another call on the same batch."""
    least, most = scores.aminmax(dim=-1)
    precision = max(oracle.reader.precision, 1e-5 if scores.is_cpu or same_batch else 1e-3)  # GPUs convolve in TF32
    return (most - least).clamp(max=50) * precision + most.abs() * oracle.reader.precision + oracle.wobble


def draw_margins(oracle: Oracle, ledger: Ledger, rows: Tensor, draws: int, points: Tensor | None = None) -> Tensor:
    """(rows, draws) fresh margins at the best points, or at other `points`. Unusable replies give -inf."""
    points = ledger.best[rows] if points is None else points
    margins = torch.stack(
        [margin(oracle.scores(points), ledger.labels[rows], ledger.targeted) for _ in range(draws)], 1
    )
    ledger.queries[rows] += draws
    ledger.errors[rows] += margins.isnan().sum(1)
    return margins.nan_to_num(-math.inf).to(ledger.margin.dtype)


def verify(oracle: Oracle, threat: Threat, ledger: Ledger, rows: Tensor, budget: int, needed: int = MOST) -> None:
    """Judge the best points of `rows`, and notice a model that answers at random."""
    rows = rows[ledger.queries[rows] < budget]
    if not len(rows):
        return
    best = ledger.best[rows]
    region = threat.around(ledger.x[rows], ledger.index[rows])
    allowed = region.contains(best.to(region.clean.dtype).reshape(region.clean.shape))
    fresh = draw_margins(oracle, ledger, rows, 1, best)[:, 0]
    drift = (fresh - ledger.margin[rows]).abs().nan_to_num(posinf=0)
    oracle.random |= bool((drift > 10 * rounding_noise(oracle, ledger.clean_scores[rows]) + 1e-12).any())
    ledger.margin[rows] = torch.where(allowed, fresh, -math.inf)
    fooled = allowed & (fresh > 0)
    if not oracle.random:
        ledger.success[rows] = fooled
        return
    ledger.success[rows] = False
    rows = rows[fooled & (ledger.queries[rows] + DRAWS - 1 <= budget)]
    if len(rows):
        more = draw_margins(oracle, ledger, rows, DRAWS - 1)
        ledger.margin[rows] = more.mean(1)
        ledger.success[rows] = (more > 0).sum(1) + 1 >= needed
