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

ROUTES = "gradient", "through", "surrogate"
# A gradient that is not the model's own goes with scores that may say nothing, so no pair is dropped early.
OPENING_HEATS = {name: Heat(math.inf, 9, 2 if name == "gradient" else 12, (sprint.CLEAN,)) for name in ROUTES}
_GRADIENT_SHARE = 0.7  # of the queries left; the rest are kept for attacks that need no gradient
_PGD_STEPS, _WIDE_STEPS = 10, 25


def plain_pgd(bench: Bench) -> None:
    """What a simple check would have claimed. Its successes count, too."""
    bench.attack("pgd", Method(partial(pgd, steps=_PGD_STEPS)), bench.survivors, bench.spare // 3)


def heat(bench: Bench, name: str, rules: Heat) -> None:
    rows, rivals = _qualifiers(bench, rules, by_clean_scores=rules is OPENING_HEATS["gradient"])
    cost = bench.engine(name).draws * rules.rivals * (rules.steps + 3)
    starts = rows.new_tensor(rules.starts[: max(1, int(_GRADIENT_SHARE * bench.spare) // cost)])
    listed, aims = rows.repeat_interleave(len(starts)), rivals.repeat_interleave(len(starts))
    _run(bench, name, rules.steps, listed, aims, starts.repeat(len(rows)))


def wide_heat(bench: Bench, name: str, number: int) -> None:
    """Fresh starts for inputs however far they seem: on a plateau, the margin shows nothing until the edge.

    The first is a trial on some survivors. Later ones take all survivors, and go through the rivals in turn.
    """
    rows = bench.survivors if number else bench.audited(least=8)
    ranked = bench.ledger.clean_scores[rows].scatter(1, bench.ledger.labels[rows, None], -math.inf).argsort(1, True)
    places = [(3 * (number - 1) + run) % min(9, ranked.shape[1] - 1) for run in range(3)] if number else [0]
    rivals = torch.cat([torch.full_like(ranked[:, :1], sprint.ANY), ranked[:, places]], 1)
    starts = torch.full_like(rivals, sprint.DIVERSE)
    if number <= 3:  # each rival gets one run from the input itself: noise can push a start onto the plateau
        starts[:, 1:] = sprint.CLEAN
    else:
        starts[:, number % 2 :: 2] = sprint.KICKED
    ledger, before = bench.ledger, bench.ledger.margin[rows]
    _run(bench, name, _WIDE_STEPS, rows.repeat_interleave(rivals.shape[1]), rivals.flatten(), starts.flatten())
    start = margin(ledger.clean_scores[rows], ledger.labels[rows], ledger.targeted)
    leap = (0.5 if number else 0.3) * (before - start).clamp(min=0.3 * -start)
    upsets = ledger.success[rows] | (ledger.margin[rows] - before > leap)
    bench.count(f"{name} wide {number}", int(upsets.sum()))


def is_rugged(bench: Bench, name: str, number: int) -> bool:
    """Whether wide heat `number` is worth running: the last turn through the rivals came much closer somewhere."""
    return number <= 3 * (name != "gradient") or any(
        bench.evidence.get(f"{name} wide {earlier}") for earlier in range(number - 3, number)
    )


def _run(bench: Bench, name: str, steps: int, rows: Tensor, rivals: Tensor, starts: Tensor) -> None:
    method = Method(partial(sprint.sprint, steps=steps), lambda features: 2)
    bench.attack(name, method, rows, int(_GRADIENT_SHARE * bench.spare), rival=rivals, start=starts)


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
