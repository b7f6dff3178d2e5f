"""Report a run that stopped early."""

from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.stage import Diagnostic


def finding(facts: Facts) -> Finding | None:
    if not facts.unfinished:
        return None
    summary = f"The run stopped with {len(facts.unfinished)} inputs unfinished; none counts as robust. {facts.failure}"
    advice = "Mend the cause and run the same command: with a run folder, it goes on from where it stopped."
    return Finding("unfinished", "inconclusive", summary, advice, {"inputs": len(facts.unfinished)}, facts.unfinished)


DIAGNOSTIC = Diagnostic(finding)
