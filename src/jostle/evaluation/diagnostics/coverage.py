"""Report how finely a box of parameters was covered."""

from dataclasses import dataclass

from jostle.evaluation.diagnostics.not_converged import NEXT_BUDGET
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, highest
from jostle.evaluation.stage import Diagnostic

_LEAST_POINTS = 24  # With fewer than so many for each parameter, a search shows too little.


@dataclass
class Coverage(Measurement):
    covering_points: int = highest()
    parameters: int = highest()


def finding(facts: Facts) -> Finding | None:
    coverage = facts.measured[Coverage]
    if not facts.survivors or facts.unfinished:
        return None
    numbers = {"points": coverage.covering_points}
    if coverage.covering_points < _LEAST_POINTS * max(1, coverage.parameters):
        wanted = NEXT_BUDGET * max(facts.budget, _LEAST_POINTS * coverage.parameters)
        summary = f"A budget of {facts.budget:,} queries is too small to cover the range."
        return Finding("not_converged", "inconclusive", summary, f"Run again with a budget of {wanted}.", numbers)
    summary = (
        f"The range was covered by {coverage.covering_points:,} evenly spread points, and then searched "
        "around the best."
    )
    advice = "Nothing is proved between those points. A higher effort covers the range more finely."
    return Finding("sampled_range", "remark", summary, advice, numbers)


DIAGNOSTIC = Diagnostic(finding)
