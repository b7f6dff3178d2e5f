"""Find out whether the model that answers now is the one that a stored shard's results came from."""

from enum import Enum

import torch
from torch import Tensor

from jostle.arrays import padded_together
from jostle.attacks.protocol import labels_alone
from jostle.engine.meter import QueryMeter
from jostle.engine.rounding import apart, tolerance
from jostle.evaluation.diagnostics.labels_only import Grading
from jostle.evaluation.diagnostics.random_outputs import seeded_scores
from jostle.evaluation.shard import Shard, Witnesses
from jostle.goals import Goal
from jostle.models.oracle import Oracle
from jostle.models.session import session

_LEAST_PAIRS = 2  # It takes so many pairs of points on the two sides of the decision boundary.
_FLIPPED_BY_ROUNDING = 0.25  # Rounding may flip at most this share of those pairs.


class Sameness(Enum):
    SAME = "same"
    DIFFERENT = "different"
    UNKNOWN = "unknown"  # It agrees with the stored answers, but so might another model.


def most_rows_compared(stored: Shard, count: int) -> int:
    """Return the most rows that `compare` sends."""
    witnesses = stored.witnesses
    kept = (witnesses.boundary_owners, witnesses.seeded_scores)
    return 2 * min(count, len(stored.outcomes)) + sum(len(part) for part in kept if part is not None)


def compare(oracle: Oracle, goal: Goal, stored: Shard, x: Tensor, count: int) -> Sameness:
    """Ask about up to `count` of the shard's inputs, and their best points. Those queries are not kept on record."""
    shard, x = stored.copy_to(oracle.device), x.to(oracle.device)
    oracle.recall(shard.model)
    meter = QueryMeter(oracle, goal, shard.outcomes)
    with session(oracle.model, [], oracle.options.keep_mode, 0, oracle.device):
        if shard.model.random:
            return _compare_draws(meter, shard.witnesses, x)
        if _scores_differ(meter, x, shard.adversarial, count):
            return Sameness.DIFFERENT
        graded = not labels_alone(shard.outcomes.clean_scores) and shard.model.reading.kind != "labels"
        if graded or any(state.measured[Grading].graded for state in shard.radii):
            return Sameness.SAME
        return _compare_boundaries(meter, shard.witnesses)


def _scores_differ(meter: QueryMeter, x: Tensor, adversarial: Tensor, count: int) -> bool:
    outcomes = meter.outcomes
    rows = outcomes.fooled.long().argsort(descending=True, stable=True)
    rows = rows if len(rows) <= count else torch.cat([rows[: count // 2], rows[-count // 2 :]])
    scores = meter.check(rows.repeat(2), padded_together([x[rows], adversarial[rows]]))
    before = torch.cat([meter.margins(rows, outcomes.clean_scores[rows]), outcomes.margin[rows]])
    gap = (meter.margins(rows.repeat(2), scores) - before).abs()
    return bool((gap.nan_to_num(0, posinf=0) > tolerance(meter.oracle.state, scores)).any())


def _compare_boundaries(meter: QueryMeter, witnesses: Witnesses) -> Sameness:
    """Labels at clean inputs are the same for any accurate model. Where they change is particular to one."""
    points, owners, winners = witnesses.boundary_points, witnesses.boundary_owners, witnesses.boundary_winners
    if points is None or owners is None or winners is None or len(points) < 2 * _LEAST_PAIRS:
        return Sameness.UNKNOWN
    now = meter.check(owners.to(meter.oracle.device), points.to(meter.oracle.device))
    flipped = int((now.nan_to_num().argmax(1).cpu() != winners).sum())
    return Sameness.DIFFERENT if flipped > _FLIPPED_BY_ROUNDING * len(points) / 2 else Sameness.SAME


def _compare_draws(meter: QueryMeter, witnesses: Witnesses, x: Tensor) -> Sameness:
    """A model that draws from the global generators gives the same scores again under the same seed."""
    before, model = witnesses.seeded_scores, meter.oracle.state
    if before is None:
        return Sameness.UNKNOWN
    if (apart(before, seeded_scores(meter, x[: len(before)], check=True)) > tolerance(model, before)).any():
        return Sameness.DIFFERENT
    return Sameness.UNKNOWN if model.reading.kind == "labels" or labels_alone(before) else Sameness.SAME
