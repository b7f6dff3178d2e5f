"""Spend gradient steps where they are likely to pay: on the (input, rival class) pairs that have come closest."""

import math
from functools import partial

import torch
from torch import Tensor

from jostle.attacks import sprint
from jostle.attacks.pgd import pgd
from jostle.attacks.protocol import Method, margin
from jostle.evaluation.bench import Bench
from jostle.evaluation.plan import Heat
from jostle.models.oracle import Route
from jostle.models.through import Through

OPENING_HEAT = Heat(math.inf, 9, 2)
_GRADIENT_SHARE = 0.7  # of the queries left; the rest are kept for attacks that need no gradient
_PGD_STEPS = 10


def plain_pgd(bench: Bench) -> None:
    """What a simple check would have claimed. Its successes count, too."""
    engine, before = bench.engine(), bench.ledger.success.clone()
    engine.run(Method(partial(pgd, steps=_PGD_STEPS)), bench.survivors, bench.stage, bench.spare // 3)
    bench.credit("pgd", (bench.ledger.success & ~before).nonzero()[:, 0])


def heat(bench: Bench, name: str, rules: Heat) -> None:
    opening = rules is OPENING_HEAT
    rows, rivals = _qualifiers(bench, rules, by_clean_scores=opening and name == "gradient")
    allowance, draws = int(_GRADIENT_SHARE * bench.spare), bench.engine(bench.oracle.gradient).draws
    runs = max(1, min(1 + rules.restarts, allowance // (draws * rules.rivals * (rules.steps + 3))))
    starts = [sprint.CLEAN if opening else sprint.BEST, *[sprint.DIVERSE, sprint.RANDOM] * runs][:runs]
    state = {"rival": rivals.repeat_interleave(runs), "start": rows.new_tensor(starts).repeat(len(rows))}
    method = Method(partial(sprint.sprint, steps=rules.steps), lambda features: 2)
    bench.attack(name, method, rows.repeat_interleave(runs), allowance, _route(bench, name), **state)


def _route(bench: Bench, name: str) -> Route:
    if name == "gradient":
        return bench.oracle.gradient
    return Through(bench.oracle).gradient if name == "through" else bench.surrogates.gradient


def _qualifiers(bench: Bench, rules: Heat, by_clean_scores: bool) -> tuple[Tensor, Tensor]:
    """Sorted ledger rows, each listed once for every rival that it should be run toward."""
    ledger, rows = bench.ledger, bench.survivors
    scores, labels = ledger.clean_scores[rows], ledger.labels[rows, None]
    if ledger.targeted:
        first, best = margin(scores, labels[:, 0], True)[:, None], ledger.margin[rows, None]
    else:
        first = (scores - scores.gather(1, labels)).scatter(1, labels, -math.inf)
        best = ledger.lead[rows].scatter(1, labels, -math.inf)
    nearest = (first if by_clean_scores else best).topk(min(rules.rivals, max(1, best.shape[1] - 1)), 1).indices
    left, gained = -best.gather(1, nearest), (best - first).gather(1, nearest)
    near = left < rules.reach * gained if math.isfinite(rules.reach) else torch.ones_like(left, dtype=torch.bool)
    pairs = near.nonzero()
    return rows[pairs[:, 0]], nearest[near]
