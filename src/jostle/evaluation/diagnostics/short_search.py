"""Say where a survey's short search was not cross-checked, in balls where a longer one often finds more."""

from dataclasses import dataclass

from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, anywhere
from jostle.evaluation.stage import Diagnostic


@dataclass
class ShortSearch(Measurement):
    was_not_audited: bool = anywhere()


def goes_without_an_audit(context: StageContext) -> bool:
    return context.threat.space.sparse and not context.schedule.audits_sparse_balls


def note_a_short_search(context: StageContext) -> None:
    context.measured[ShortSearch].was_not_audited = goes_without_an_audit(context)


def finding(facts: Facts) -> Finding | None:
    if not facts.measured[ShortSearch].was_not_audited:
        return None
    summary = "The values to change were chosen quickly, and a longer search often does better."
    return Finding("short_search", "remark", summary, "For a figure to rely on, evaluate at the standard effort.")


DIAGNOSTIC = Diagnostic(finding)
