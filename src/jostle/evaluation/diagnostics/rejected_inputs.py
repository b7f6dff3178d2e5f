"""Report clean inputs that get no answer."""

from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.stage import Diagnostic


def finding(facts: Facts) -> Finding | None:
    if not facts.abstained:
        return None
    summary = f"The model gives no answer for {facts.abstained:.1%} of the clean inputs."
    advice = "Such an input counts as robust unless a wrong answer is accepted near it. Quote both figures."
    return Finding("rejected_inputs", "remark", summary, advice, {"clean_rejected": facts.abstained})


DIAGNOSTIC = Diagnostic(finding)
