"""The first look at a shard: clean scores, and whether the model's replies can be repeated."""

import math

import torch
from torch import Tensor

from jostle.attacks.protocol import margin
from jostle.engine import Ledger, verification
from jostle.evaluation.bench import LEDGER_FIELDS, remember
from jostle.evaluation.evidence import Evidence
from jostle.evaluation.plan import Plan
from jostle.evaluation.preprocessing import better_preprocessing
from jostle.evaluation.shard import UNBROKEN, Batch, Shard
from jostle.evaluation.steadiness import apart
from jostle.models.borrowing import own_randomness
from jostle.models.card import card_of
from jostle.models.oracle import Oracle, joined

_CLEAN_DRAWS = 16
_SEEDED_INPUTS = 8


def open_shard(oracle: Oracle, plan: Plan, batch: Batch, x: Tensor) -> Shard:
    oracle.forget()
    index, evidence = torch.arange(len(x)) + batch.start, Evidence()
    aim = batch.targets if plan.targeted else batch.y
    ledger = Ledger.open(oracle, plan.threats[0], x, index, aim, plan.targeted, plan.budget, batch.y)
    if not batch.number:
        ledger.require_usable()
    if plan.budget >= 8:
        _look_again(oracle, ledger, evidence)
    predictions = ledger.clean_scores.nan_to_num().argmax(1)
    truth = predictions if batch.y is None else batch.y.to(x.device)
    correct = ((predictions == truth) & ledger.usable).float()
    seeded = {}
    if oracle.random and plan.budget >= 4 * _CLEAN_DRAWS:
        seeded = _repeatable_answers(oracle, ledger)
        truth, correct = _average(oracle, ledger, None if batch.y is None else truth)
    prepared = oracle.options.standardise or card_of(oracle.model).resize or card_of(oracle.model).takes_bytes
    if not batch.number and batch.y is not None and not prepared:
        advice = better_preprocessing(oracle, plan.threats[0], ledger, truth, plan.budget)
        evidence |= {"preprocessing": advice} if advice else {}
    if plan.targeted:  # a wrong answer needs no attack, and a target that is the true class is no attack
        ledger.success = (correct == 0) & ledger.usable | (ledger.labels == truth)

    shard = Shard({name: getattr(ledger, name).cpu() for name in LEDGER_FIELDS}, [evidence], [], remember(oracle))
    wrong = (ledger.success & (correct == 0 if plan.targeted else True)).cpu()
    shard.tensors |= {
        "truth": truth.cpu().clone(),
        "correct": correct.cpu(),
        "right": torch.zeros(len(x), len(plan.threats)),
        "broken_at": torch.where(wrong, -1, UNBROKEN),
        "broken_by": torch.full((len(x),), -1),
        "found_after": torch.zeros(len(x), dtype=torch.long),
        "clean": x[:0].cpu(),
        **seeded,
    }
    return shard


def _ask(oracle: Oracle, ledger: Ledger, rows: Tensor) -> Tensor:
    ledger.queries.index_add_(0, rows, torch.ones_like(rows))
    return oracle.scores(ledger.x[rows])


def seeded_answers(oracle: Oracle, x: Tensor) -> Tensor:
    """One row at a time under a fixed seed, so that the batch size cannot change a random model's draws."""
    with own_randomness(0, oracle.device):
        return oracle.reader.read(joined([oracle.outputs(row[None]) for row in x]))


def _repeatable_answers(oracle: Oracle, ledger: Ledger) -> dict[str, Tensor]:
    """What a resumed run compares a random model with. It is of no use if the seed does not fix it."""
    first, second = (seeded_answers(oracle, ledger.x[:_SEEDED_INPUTS]) for _ in range(2))
    ledger.queries[:_SEEDED_INPUTS] += 2
    return {"seeded_scores": first.cpu()} if not apart(first, second).any() else {}


def _look_again(oracle: Oracle, ledger: Ledger, evidence: Evidence) -> None:
    """The same batch twice shows randomness. A few inputs beside their own copies show dependence on the batch."""
    every = torch.arange(len(ledger.x), device=ledger.x.device)
    first, names = ledger.clean_scores, [str(index) for index in ledger.index.tolist()]
    noise = 10 * verification.rounding_noise(oracle, first.nan_to_num()) + 1e-12
    spread = float((first.amax(1) - first.amin(1)).nan_to_num().clamp(max=50).mean()) + 1e-12
    drift = apart(first, _ask(oracle, ledger, every))
    if (drift > 10 * verification.rounding_noise(oracle, first.nan_to_num(), same_batch=True) + 1e-12).any():
        oracle.random = True
        evidence["drift"] = {name: gap / spread for name, gap in zip(names, drift.tolist()) if gap}
    elif len(every) > 1 and oracle.batch_size > 1:
        some = every[ledger.usable][:4]
        alone = torch.cat(
            [apart(first[row, None], _ask(oracle, ledger, row.repeat(2))[:1]) for row in some] or [drift[:0]]
        )
        if (alone > noise[some]).any():
            oracle.wobble = float(alone.max())
            evidence["batch effect"] = {names[row]: gap / spread for row, gap in zip(some.tolist(), alone.tolist())}


def _average(oracle: Oracle, ledger: Ledger, truth: Tensor | None) -> tuple[Tensor, Tensor]:
    """For a random model, put the mean of fresh draws in the ledger. One unlucky answer is no mistake yet."""
    every, classes = torch.arange(len(ledger.x), device=ledger.x.device), ledger.clean_scores.shape[1]
    draws = torch.stack([_ask(oracle, ledger, every)[:, :classes] for _ in range(_CLEAN_DRAWS)])
    ledger.errors += draws[..., 0].isnan().sum(0)
    ledger.clean_scores = scores = draws.nanmean(0)
    truth = scores.nan_to_num().argmax(1) if truth is None else truth
    correct = ((draws.nan_to_num().argmax(2) == truth) & ~draws[..., 0].isnan()).float().mean(0)
    if not ledger.targeted:
        ledger.labels, ledger.success = truth, (correct == 0) & ledger.usable
    ledger.margin = margin(scores, ledger.labels, ledger.targeted).nan_to_num(-math.inf)
    ledger.lead = (scores - scores.gather(1, ledger.labels[:, None])).nan_to_num(-math.inf)
    return truth, correct
