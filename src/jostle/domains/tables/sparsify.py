"""Take back the changes to a table's row that its success does not need, so that the rest mean something."""

import torch

from jostle.domains.tables.threat import TableThreat
from jostle.evaluation.context import StageContext


def sparsify(context: StageContext) -> None:
    """Spend one query on each changed column or group, and keep a point only if it clearly fools the model.

    A change that a rule depends on is not asked about until another has been taken back.
    """
    outcomes, x, threat = context.outcomes, context.x, context.threat
    assert isinstance(threat, TableThreat)
    units = torch.from_numpy(threat.constraints.units(x.shape[1]))
    untried = (outcomes.best != x) & (outcomes.broken_at == context.radius)[:, None] & (units >= 0)
    needed = torch.zeros_like(untried)
    while len(rows := ((untried & ~needed).any(1) & (outcomes.queries < context.ceiling)).nonzero()[:, 0]):
        unit = units == units[(untried & ~needed)[rows].byte().argmax(1), None]  # Each row tries its first.
        region = threat.around(x[rows], outcomes.index[rows])
        cells = region.cells(torch.where(unit, x[rows], outcomes.best[rows]))
        points = region.points(threat.constraints.recompute_(region.room, cells))
        allowed = region.contains(points)
        needed[rows] |= unit & ~allowed[:, None]
        untried[rows] &= ~(unit & allowed[:, None])
        if allowed.any():
            improved = context.judge.improve(rows[allowed], points[allowed])
            needed[rows[allowed][improved]] = False
