"""Report points from another tool that the threat does not allow."""

from dataclasses import dataclass

from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, input_set
from jostle.evaluation.stage import Diagnostic


@dataclass
class Candidates(Measurement):
    candidates_offered: set[int] = input_set()
    candidates_outside: set[int] = input_set()


def finding(facts: Facts) -> Finding | None:
    if not (outside := facts.measured[Candidates].candidates_outside) or not facts.is_largest_radius:
        return None
    offered = len(facts.measured[Candidates].candidates_offered)
    summary = f"Of the {offered} inputs whose candidates were looked at, {len(outside)} had one outside the threat."
    advice = "Those were not counted. Check the other tool's radius, norm and units."
    numbers = {"outside": len(outside), "looked_at": offered}
    return Finding("candidates_outside", "remark", summary, advice, numbers, sorted(outside))


DIAGNOSTIC = Diagnostic(finding)
