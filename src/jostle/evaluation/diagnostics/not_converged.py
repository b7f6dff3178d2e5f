"""Notice too few queries to find anything, or successes that were still coming when the queries ran out."""

from dataclasses import dataclass
from statistics import median

from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, PerInput, input_set, per_input
from jostle.evaluation.shard import Need
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.symptoms import Symptoms

# Below these budgets for an input at one radius, the figures of the benchmarks' models rise.
_LEAST_FOR_GRADIENTS, _LEAST_FOR_SCORES, _LEAST_FOR_LABELS = 150, 500, 2000
_LEAST_FOR_EACH_VALUE = 20  # This caps the last two for small inputs.
_RANDOM_COST = 8  # A model whose gradients are averaged needs so many times the queries.
_NO_RADIUS_COST = 2
_LATE_WINS = 0.04  # So large a share of the inputs, and at least three, must fall late.
_LATE_GAIN = 0.3  # With no radius, the median distance must fall by this share.
NEXT_BUDGET = 4  # The finding advises so many times the budget that was too small.


@dataclass
class LateProgress(Measurement):
    late_wins: set[int] = input_set()  # These fell in the last half of a search.
    late_gain: PerInput = per_input()  # With no radius, the last half took this share off the distance.


def finding(facts: Facts) -> Finding | None:
    symptoms, late = Symptoms(facts.measured, facts.objective), facts.measured[LateProgress].late_wins
    if not facts.survivors or not facts.movable:
        return None
    least = _LEAST_FOR_GRADIENTS * (_RANDOM_COST if facts.random else 1)
    least *= _NO_RADIUS_COST if not facts.has_radius and not facts.random else 1
    if Need.SCORES in symptoms.needs():
        blind = symptoms.scores_hide_progress()
        usual = _LEAST_FOR_LABELS if blind else _LEAST_FOR_SCORES
        least = max(least, min(usual, _LEAST_FOR_EACH_VALUE * facts.values))
    if facts.budget < least * facts.radii:
        wanted = NEXT_BUDGET * least * facts.radii
        summary = f"A budget of {facts.budget:,} queries is too small for this model."
    elif len(late) >= max(3, _LATE_WINS * facts.count):
        wanted = NEXT_BUDGET * facts.budget
        summary = f"{len(late)} inputs fell in the last half of the search: more would follow."
    elif (fell := median(facts.measured[LateProgress].late_gain.values() or [0.0])) > _LATE_GAIN:
        wanted = NEXT_BUDGET * facts.budget
        summary = f"A typical distance fell by {fell:.0%} in the last half of the search: it would fall further."
    else:
        return None
    numbers = {"budget": facts.budget, "late_successes": len(late), "budget_to_try": wanted}
    advice = f"Run again with a budget of {wanted}."
    return Finding("not_converged", "inconclusive", summary, advice, numbers, sorted(late))


DIAGNOSTIC = Diagnostic(finding)
