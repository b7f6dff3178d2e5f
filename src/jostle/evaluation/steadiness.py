"""Ask about clean inputs again as the run goes, to notice a model that has changed."""

import torch
from torch import Tensor

from jostle.attacks.protocol import labels_alone
from jostle.engine.judge import apart, tolerance
from jostle.engine.meter import QueryMeter
from jostle.engine.outcomes import Outcomes
from jostle.engine.rounding import WIDEST_RANGE
from jostle.errors import ModelError

ROWS_BETWEEN_CHECKS = 800
KEPT_FOR_THE_END = 2  # of the reserve: one last check, and one for a written example
_SAMPLE = 4  # inputs in one check, which makes its cost half a percent
_SECOND_LOOKS = 3
_LEAST_CHANGE = 0.02  # of the scores' range


class ModelChanged(ModelError):
    """Nothing that it answered since the last check can be used."""

    def __init__(self, *_: object) -> None:
        super().__init__("The model's answers to clean inputs changed in mid-run.")


def reserve(budget: int) -> int:
    """The queries of each input's budget that are kept for these checks, and for the check of a written example."""
    return 1 + min(2 + _SECOND_LOOKS, budget // 20) + budget // 150


def require_steady(meter: QueryMeter, x: Tensor, most: int, random: bool, once: bool = False) -> None:
    """No input's checks go past `most`. `random` is what the first two answers showed."""
    looks = 1 + _SECOND_LOOKS * (most > _SECOND_LOOKS and not once)
    rows = _least_asked(meter.outcomes, most - looks)
    if not len(rows):
        return
    before = meter.outcomes.clean_scores[rows]
    spread = (before.amax(1) - before.amin(1)).clamp(max=WIDEST_RANGE)
    allowed = torch.maximum(tolerance(meter.oracle.state, before), _LEAST_CHANGE * spread)
    changed = torch.ones_like(rows, dtype=torch.bool)
    for _ in range(looks):  # an answer that comes back was only chance
        now = meter.check(rows, x[rows])
        if random:  # only one thing is beyond chance: every input gets the very same scores
            changed &= bool((now == now[:1]).all()) and len(rows) > 1 and not labels_alone(before)
        else:
            changed &= apart(before, now) > allowed
        if not changed.any():
            return
    if not labels_alone(before) or changed.sum() >= min(2, len(rows) / 2):
        raise ModelChanged


def _least_asked(outcomes: Outcomes, most: int) -> Tensor:
    """A few inputs that have been checked least, of as many classes as can be."""
    rows = ((outcomes.checks <= most) & outcomes.usable).nonzero()[:, 0]
    rows = rows[outcomes.checks[rows].argsort(stable=True)]
    classes = outcomes.clean_scores[rows].argmax(1)
    repeats = (classes[:, None] == classes).tril(-1).sum(1)
    return rows[repeats.argsort(stable=True)[:_SAMPLE]]
