"""Where not every allowed text could be tried, say how many were, and estimate how far the rest might get."""

import math
from dataclasses import dataclass
from statistics import median

from jostle.engine.objectives import Smallest
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.calls_alone import EstimatedRange
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, PerInput, input_set, per_input
from jostle.evaluation.stage import Diagnostic

_OPTIMISM = 1.5  # Each change is taken to gain so many times the most that any change was seen to gain for its input.
_LEAST_BUDGET = 16
_MOST_SHARE = 0.99  # The size of the whole set is an estimate, so a search that did not finish never claims all of it.


@dataclass
class PartialSearch(Measurement):
    share_tried: PerInput = per_input()
    # So many changes as good as the best one seen would fool the model. It is known only if every single one was tried.
    changes_needed: PerInput = per_input()
    undecided: set[int] = input_set()


def note_extent(measured: PartialSearch, index: int, share_tried: float, changes_needed: float) -> None:
    measured.share_tried[index] = min(share_tried, _MOST_SHARE)
    if math.isfinite(changes_needed):
        measured.changes_needed[index] = changes_needed


def _estimate(context: StageContext) -> None:
    outcomes, rows = context.outcomes, context.survivors
    measured, estimated = context.measured[PartialSearch], context.measured[EstimatedRange]
    indices = outcomes.index[rows].tolist()
    measured.undecided = set(indices)
    estimated.unmeasured = measured.undecided - measured.changes_needed.keys()
    fewest = [math.ceil(measured.changes_needed.get(index, 0) / _OPTIMISM) for index in indices]
    if isinstance(context.plan.objective, Smallest):
        unproved = (outcomes.safe_distance[rows] + 1).tolist()
        estimated.estimated_distance = {index: max(*pair) for index, pair in zip(indices, zip(unproved, fewest))}
    else:
        near = rows[rows.new_tensor(fewest) <= context.threat.largest_radius(())]
        estimated.within_reach = outcomes.by_input(near, outcomes.accuracy[near, context.radius])


def finding(facts: Facts) -> Finding | None:
    measured, estimated = facts.measured[PartialSearch], facts.measured[EstimatedRange]
    if not (inputs := sorted(measured.undecided)) or facts.unfinished:
        return None
    if facts.budget < _LEAST_BUDGET:
        summary = f"A budget of {facts.budget} queries is too small to search a text."
        return Finding("not_converged", "inconclusive", summary, "Run again with a budget of 1000.", inputs=inputs)
    share = median(measured.share_tried.get(index, 0.0) for index in inputs)
    tried = f"about {share:.0%}" if share >= 0.01 else f"about {share:.1%}" if share >= 0.001 else "under 0.1%"
    numbers = {"inputs": len(inputs), "share_tried": share}
    if facts.has_radius:
        summary = (
            f"{len(inputs)} inputs are neither broken nor proved. For a typical one, {tried} of the allowed texts were "
            f"tried. Going by what single changes did, the rest might break {len(estimated.within_reach)} of them. "
            "That is an estimate."
        )
        numbers["within_reach"] = len(estimated.within_reach)
    else:
        summary = (
            f"For {len(inputs)} inputs, fewer changes may do than were found. For a typical one, {tried} of the texts "
            "with fewer were tried. The second curve estimates how few the rest might need."
        )
    advice = "Quote the range. A larger budget or a higher effort narrows it, and a smaller amount can be exact."
    return Finding("partial_search", "remark", summary, advice, numbers, inputs)


PARTIAL_SEARCH = Diagnostic(finding, at_close=_estimate)
