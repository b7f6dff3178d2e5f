"""Attacks that need no gradient: a short audit while gradients work, and the whole budget once they do not."""

import torch
from torch import Tensor

from jostle.attacks import METHODS, memory
from jostle.evaluation import symptoms
from jostle.evaluation.bench import Bench

SCORE_ROUNDS = (0.15, 0.35, 0.5)  # shares of the budget for the search by scores
_SCORE_BUDGET = 0.4  # of the effort's own; attacks on labels need the rest
_WORTH_SPLITTING = 4000  # queries. Each round has to learn the slopes again
_AFRESH, _ONWARD = (memory.method(settings=memory.Settings(onward=onward)) for onward in (False, True))


def audit_scores(bench: Bench) -> None:
    """The gradient may fail on too few inputs to raise an alarm. Those get a longer audit."""
    if symptoms.labels_only(bench.evidence):
        return
    audited, usual, passed = bench.audited(), bench.plan.effort.audit, bool(symptoms.won(bench.evidence, "through"))
    failing = audited.new_tensor([] if passed else symptoms.gradient_fails_on(bench.evidence))
    unguided = bench.survivors[torch.isin(bench.ledger.index[bench.survivors], failing)]
    for rows, allowance in (
        (audited[~torch.isin(audited, unguided)], usual * (4 if passed else 1)),
        (unguided, 5 * usual),
    ):
        bench.count("scores audited", len(rows))
        _note_wins(bench, "won by scores audit", bench.attack("scores", _AFRESH, rows, min(allowance, bench.spare)))


def audit_labels(bench: Bench) -> None:
    """Scores can be shaped in ways that no probe knows. Then an attack that ignores them does better."""
    rows, allowance = bench.audited(), min(8 * bench.plan.effort.audit, bench.spare)
    bench.count("labels audited", len(rows))
    _note_wins(
        bench, "won by labels audit", bench.attack("labels", METHODS["labels"][bench.threat.norm], rows, allowance)
    )


def search_scores(bench: Bench, number: int) -> None:
    """The last round is for inputs that have come at least half way, or whose scores show nothing."""
    evidence, last = bench.evidence, number == len(SCORE_ROUNDS) - 1
    few_values = bench.threat.confined or bench.ledger.x[0].numel() <= memory.FEW_VALUES
    if (symptoms.labels_only(evidence) and not few_values) or (number and symptoms.shaped(evidence)):
        return
    if not number:
        usual = _SCORE_BUDGET * max(bench.plan.effort.budget, bench.ceiling / (bench.radius + 1))
        share = 1 if bench.threat.confined else 0.3 if symptoms.labels_needed(evidence) else 0.9
        evidence["score budget"] = total = int(min(usual, share * bench.spare))
        evidence["score halfway"] = bench.ceiling - bench.spare + total // 2
    rows, total = bench.survivors, evidence["score budget"]
    shares = SCORE_ROUNDS if total >= _WORTH_SPLITTING else (1, 0, 0)
    if last and not few_values:
        gained = bench.gained(rows)
        rows = rows[(gained > -bench.ledger.margin[rows]) | (gained <= 0)]
    method = _ONWARD if number == 1 and not few_values else _AFRESH
    won = bench.attack("scores", method, rows, int(shares[number] * total))
    if not symptoms.labels_needed(evidence):
        _note_wins(bench, "won late by scores", won[bench.ledger.queries[won] > evidence["score halfway"]])


def search_labels(bench: Bench) -> None:
    evidence, rows, allowance, before = bench.evidence, bench.survivors, bench.spare, bench.ledger.queries.clone()
    if symptoms.saturated(evidence) and not symptoms.shaped(evidence):  # scores that did move have been followed
        rows = rows[bench.gained(rows) <= 0]
    won = bench.attack("labels", METHODS["labels"][bench.threat.norm], rows, allowance)
    _note_wins(bench, "won late by labels", won[(bench.ledger.queries - before)[won] > allowance / 2])


def _note_wins(bench: Bench, name: str, rows: Tensor) -> None:
    bench.note(name, rows, bench.ledger.queries[rows])
