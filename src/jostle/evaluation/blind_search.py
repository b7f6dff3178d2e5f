"""Attacks that need no gradient: a short audit while the model seems honest, and the whole budget once it does not."""

import math

from torch import Tensor

from jostle.attacks import METHODS, memory
from jostle.attacks.protocol import Method
from jostle.evaluation import symptoms
from jostle.evaluation.bench import Bench

# Each round of the search by scores has this share of the budget for it. Later rounds start from the best point.
SCORE_ROUNDS = (0.15, 0.35, 0.5)
_SCORE_BUDGET = 0.4  # of the effort's own; the rest is for attacks on labels, which need more


def _method(onward: bool) -> Method:
    return memory.method(settings=memory.Settings(onward=onward))


def _few_values(bench: Bench) -> bool:
    return bench.threat.confined or bench.ledger.x[0].numel() <= memory.FEW_VALUES


def audit_scores(bench: Bench) -> None:
    rows = bench.audited()
    bench.attack("scores", _method(False), rows, min(bench.plan.effort.audit, bench.spare))
    _note_wins(bench, "won by audit", rows)


def search_scores(bench: Bench, number: int) -> None:
    by_labels = symptoms.labels_needed(bench.evidence) and not bench.threat.confined
    if symptoms.labels_only(bench.evidence) and not _few_values(bench):
        return
    usual = _SCORE_BUDGET * max(bench.plan.effort.budget, bench.ceiling / (bench.radius + 1))
    # What the label-only attack or its audit will need is kept back.
    total = bench.evidence.setdefault("score budget", {}).setdefault(
        str(int(bench.ledger.index[0])),
        bench.spare if bench.threat.confined else int(min(usual, bench.spare * (0.3 if by_labels else 0.9))),
    )
    allowance, rows = math.floor(SCORE_ROUNDS[number] * total), bench.survivors
    if number == len(SCORE_ROUNDS) - 1 and symptoms.shaped(bench.evidence):
        return
    bench.attack("scores", _method(number == 1 and not _few_values(bench)), rows, allowance)
    if number == len(SCORE_ROUNDS) - 1:
        _note_wins(bench, "won late by scores", rows)


def audit_labels(bench: Bench) -> None:
    """Scores can be shaped in ways that no probe knows. Then an attack that ignores them does better."""
    bench.count("outlasted scores", len(bench.survivors))
    rows = bench.audited()
    bench.attack("labels", METHODS["labels"][bench.threat.norm], rows, min(8 * bench.plan.effort.audit, bench.spare))
    _note_wins(bench, "won by label audit", rows)


def search_labels(bench: Bench) -> None:
    rows, allowance, before = bench.survivors, bench.spare, bench.ledger.queries.clone()
    bench.evidence["label budget"] = {str(int(bench.ledger.index[0])): allowance}
    bench.attack("labels", METHODS["labels"][bench.threat.norm], rows, allowance)
    _note_wins(bench, "won late by labels", rows[(bench.ledger.queries - before)[rows] > allowance / 2])


def _note_wins(bench: Bench, name: str, rows: Tensor) -> None:
    rows = rows[bench.ledger.success[rows]]
    bench.note(name, rows, bench.ledger.queries[rows])
