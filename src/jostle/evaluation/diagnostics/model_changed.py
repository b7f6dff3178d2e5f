"""Ask about clean inputs again as the run goes, to notice a model that has changed."""

import torch
from torch import Tensor

from jostle.attacks.protocol import labels_alone
from jostle.engine.meter import QueryMeter
from jostle.engine.outcomes import Outcomes
from jostle.engine.rounding import WIDEST_RANGE, apart, tolerance
from jostle.errors import ModelError
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.random_outputs import Randomness
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.stage import Diagnostic

_ROWS_BETWEEN_CHECKS = 800
_KEPT_FOR_THE_END = 2  # The reserve keeps one query for a last check, and one for a written example.
_SAMPLE = 4  # One check asks about so many inputs, which makes its cost half a percent.
_SECOND_LOOKS = 3
_LEAST_CHANGE = 0.02  # A smaller share of the scores' range is no change.


class ModelChanged(ModelError):
    """Nothing that it answered since the last check can be used."""

    def __init__(self, *_: object) -> None:
        super().__init__("The model's answers to clean inputs changed in mid-run.")


def reserve_for_checks(budget: int) -> int:
    """Return how many of each input's queries are kept for these checks, and for the check of a written example."""
    return 1 + min(2 + _SECOND_LOOKS, budget // 20) + budget // 150


class Watch:
    """This checks the model after each stage.

    One that is only called may change at any time, so it is checked in between.
    """

    def __init__(self, context: StageContext) -> None:
        self._context, self._unchecked = context, 0

    def count(self, queries: int) -> None:
        if self._context.plan.reserve:
            self._unchecked += queries
        if self._unchecked > _ROWS_BETWEEN_CHECKS and self._context.oracle.arrays:
            self.check()

    def check(self) -> None:
        context = self._context
        if self._unchecked:
            random = bool(context.measured[Randomness].drift)
            require_steady(context.meter, context.clean, context.plan.reserve - _KEPT_FOR_THE_END, random)
        self._unchecked = 0


def require_steady(meter: QueryMeter, clean: Tensor, most: int, random: bool, once: bool = False) -> None:
    """No input's checks go past `most`. `random` is what the first two answers showed."""
    looks = 1 + _SECOND_LOOKS * (most > _SECOND_LOOKS and not once)
    rows = _least_asked(meter.outcomes, most - looks)
    if not len(rows):
        return
    before = meter.outcomes.clean_scores[rows]
    spread = (before.amax(1) - before.amin(1)).clamp(max=WIDEST_RANGE)
    allowed = torch.maximum(tolerance(meter.oracle.state, before), _LEAST_CHANGE * spread)
    changed = torch.ones_like(rows, dtype=torch.bool)
    for _ in range(looks):  # An answer that comes back was only chance.
        now = meter.check(rows, clean[rows])
        if random:  # Only one thing is beyond chance: that every input gets the very same scores.
            changed &= bool((now == now[:1]).all()) and len(rows) > 1 and not labels_alone(before)
        else:
            changed &= apart(before, now) > allowed
        if not changed.any():
            return
    if not labels_alone(before) or changed.sum() >= min(2, len(rows) / 2):
        raise ModelChanged


def _least_asked(outcomes: Outcomes, most: int) -> Tensor:
    """Return a few inputs that have been checked least, of as many classes as can be."""
    rows = ((outcomes.checks <= most) & outcomes.usable).nonzero()[:, 0]
    rows = rows[outcomes.checks[rows].argsort(stable=True)]
    classes = outcomes.clean_scores[rows].argmax(1)
    repeats = (classes[:, None] == classes).tril(-1).sum(1)
    return rows[repeats.argsort(stable=True)[:_SAMPLE]]


def finding(facts: Facts) -> Finding | None:
    if not facts.changed:
        return None
    summary = "Clean inputs were asked about again in mid-run, and the answers had changed."
    advice = "Check that the model is not being replaced, throttled or cached. Then run again, into a new folder."
    return Finding("model_changed", "inconclusive", summary, advice)


DIAGNOSTIC = Diagnostic(finding)
