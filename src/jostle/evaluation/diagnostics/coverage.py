"""Report how finely a box of parameters was covered."""

from dataclasses import dataclass

from jostle.evaluation.diagnostics.not_converged import NEXT_BUDGET
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, first_said, highest
from jostle.evaluation.stage import Diagnostic

LEAST_QUERIES = 20  # With fewer for an input, a search of the box shows too little.


@dataclass
class Coverage(Measurement):
    allowance: int = highest()
    how_finely: str = first_said()  # This is in words.


def finding(facts: Facts) -> Finding | None:
    coverage = facts.measured[Coverage]
    if not facts.survivors or facts.unfinished:
        return None
    numbers = {"queries": coverage.allowance}
    if coverage.allowance < LEAST_QUERIES:
        summary = f"A budget of {facts.budget:,} queries is too small to cover the range."
        advice = f"Run again with a budget of {NEXT_BUDGET * max(facts.budget, LEAST_QUERIES)}."
        return Finding("not_converged", "inconclusive", summary, advice, numbers)
    advice = "Nothing is proved in between, and a higher effort tries more."
    return Finding("sampled_range", "remark", coverage.how_finely, advice, numbers)


DIAGNOSTIC = Diagnostic(finding)
