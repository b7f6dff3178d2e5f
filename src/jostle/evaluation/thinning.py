"""Take back the changes to a table's row that its success does not need, so that the rest mean something."""

import torch

from jostle.attacks.protocol import margin
from jostle.engine.verification import rounding_noise
from jostle.evaluation.bench import Bench


def thin(bench: Bench) -> None:
    """One query for each changed column. A point is kept only if that query shows it clearly fools the model."""
    ledger, oracle = bench.ledger, bench.oracle
    fresh = (bench.shard.tensors["broken_at"] == bench.radius).to(ledger.x.device)
    for column in range(ledger.x.shape[1]):
        changed = ledger.best[:, column] != ledger.x[:, column]
        if not len(rows := (fresh & changed & (ledger.queries < bench.ceiling)).nonzero()[:, 0]):
            continue
        trial = ledger.best[rows]
        trial[:, column] = ledger.x[rows, column]
        scores = oracle.scores(trial)
        ledger.queries[rows] += 1
        margins = margin(scores, ledger.labels[rows], ledger.targeted).to(ledger.margin.dtype)
        kept = torch.nonzero(margins > rounding_noise(oracle, scores))[:, 0]
        own = rows[kept]
        ledger.best[own], ledger.margin[own], ledger.answer[own] = trial[kept], margins[kept], scores[kept].argmax(1)
