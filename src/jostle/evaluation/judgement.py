"""The last word on each input at one radius."""

import torch

from jostle.engine import verification
from jostle.evaluation.bench import Bench
from jostle.evaluation.shard import UNBROKEN
from jostle.evaluation.steadiness import reserve


def judge(bench: Bench) -> None:
    ledger, stored = bench.ledger, bench.shard.tensors
    right = (stored["broken_at"] == UNBROKEN) * (stored["correct"] > 0).float()
    if bench.oracle.random:
        _judge_on_fresh_draws(bench, right)
    if bench.radius:  # what fools the model at a smaller radius does so at this one
        right = torch.minimum(right, stored["right"][:, bench.radius - 1])
    spoilt = (ledger.errors > 0) & ~ledger.success
    stored["right"][:, bench.radius] = right * ~spoilt.cpu()
    bench.note("unusable replies", spoilt.nonzero()[:, 0], ledger.errors[spoilt])
    moved = (ledger.best != ledger.x).reshape(len(right), -1).any(1) | (ledger.answer != ledger.clean_scores.argmax(1))
    bench.evidence |= {"moved": int(moved.sum()), "survivors": len(bench.survivors)}


def _judge_on_fresh_draws(bench: Bench, right: torch.Tensor) -> None:
    """The points are frozen, so luck during the search cannot bias the share of right answers."""
    ledger, stored = bench.ledger, bench.shard.tensors
    aimless = ledger.targeted & (ledger.labels.cpu() == stored["truth"])
    open_ = (stored["broken_at"] >= bench.radius) & ~aimless & ledger.usable.cpu()
    rows = open_.nonzero()[:, 0].to(ledger.x.device)
    draws = (
        min(bench.judging_draws, bench.plan.budget - reserve(bench.plan.budget) - int(ledger.queries[rows].max()))
        if len(rows)
        else 0
    )
    if draws > 0:
        fooled = verification.draw_margins(bench.oracle, ledger, rows, draws) > 0
        right[open_] = 1 - fooled.float().mean(1).cpu()
        bench.evidence["judging draws"] = str(draws)
        # Points that fool the model on most draws but not all were never a success for the search.
        mostly = rows[(fooled.float().mean(1) > 0.5) & ~ledger.success[rows]]
        attacked = (ledger.best[mostly] != ledger.x[mostly]).reshape(len(mostly), ledger.x[0].numel()).any(1)
        bench.credit("scores" if "no gradient" in bench.evidence else "gradient", mostly[attacked])
