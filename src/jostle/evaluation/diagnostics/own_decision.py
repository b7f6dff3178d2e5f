"""Report a model whose decision is not always its highest score."""

from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.stage import Diagnostic


def finding(facts: Facts) -> Finding | None:
    if not facts.overruled:
        return None
    summary = "The model's own decision is not always its highest score, as with a tuned threshold."
    return Finding("own_decision", "remark", summary, "The figures are for the decision; the scores only guided.")


DIAGNOSTIC = Diagnostic(finding)
