"""Notice a model whose answer to an input depends on the rest of its batch."""

from dataclasses import dataclass
from statistics import median

import torch
from torch import Tensor

from jostle.engine.rounding import (
    apart,
    could_be_rounding,
    note_batch_changes,
    rounding_noise,
    tolerance,
    typical_range,
)
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.random_outputs import Randomness
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, Measurements, PerInput, per_input
from jostle.evaluation.stage import Diagnostic

_BATCH_TRIALS = 4  # So many inputs are tried in other batches.
# These two are shares of the scores' range.
_WORTH_A_FINDING = 0.005  # Another batch changes less than this in TF32 and float16.
_SERIOUS = 0.05  # Dynamic quantisation stays under this, and batch norm in training mode does not.


@dataclass
class BatchEffect(Measurement):
    batch_effect: PerInput = per_input()  # Another batch moved the scores by this share of their range.

    holds_at_every_radius = True


def is_unsteady(measured: Measurements) -> bool:
    """Return true if the same input may get other scores, by chance or in another batch."""
    return bool(measured[Randomness].drift or measured[BatchEffect].batch_effect)


def compare_batch_sizes(context: StageContext) -> None:
    """Ask about a few inputs alone and beside their own copies, and compare with their replies in the full batch."""
    meter, x, model, first = context.meter, context.clean, context.oracle.state, context.outcomes.clean_scores
    some = context.outcomes.usable.nonzero()[:_BATCH_TRIALS, 0]
    if not len(some) or context.oracle.batch_size == 1:
        return

    def changes_in_batches_of(size: int) -> Tensor:
        batches = (row.repeat(size) for row in some)
        return torch.cat([apart(first[rows[:1]], meter.scores(rows, x[rows])[:1]) for rows in batches])

    changes = torch.maximum(changes_in_batches_of(1), changes_in_batches_of(2))
    model.batches_compared = True
    shares = changes / typical_range(first)
    if ((changes > tolerance(model, first[some])) & (shares > _WORTH_A_FINDING)).any():
        context.measured[BatchEffect].batch_effect = context.outcomes.by_input(some, shares)
    if (changes <= rounding_noise(model, first[some])).all():
        return
    if could_be_rounding(model, changes):
        note_batch_changes(model, changes)
    else:
        model.batch_noise = float(changes.max())


def finding(facts: Facts) -> Finding | None:
    if not (effect := facts.measured[BatchEffect].batch_effect):
        return None
    size = median(effect.values())
    summary = f"An input's scores move by {size:.1%} of their range with what else is in its batch."
    if size < _SERIOUS:
        advice = "Dynamic quantisation does this. An example very near the boundary may not repeat in another batch."
        return Finding("batch_dependence", "remark", summary, advice, {"share_of_range": size}, sorted(effect))
    advice = "BatchNorm in training mode does this: call model.eval(), or pass the module itself, not a wrapper."
    return Finding("batch_dependence", "inconclusive", summary, advice, {"share_of_range": size}, sorted(effect))


DIAGNOSTIC = Diagnostic(finding)
