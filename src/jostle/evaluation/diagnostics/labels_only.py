"""Notice a model whose replies say which class won and nothing more."""

from dataclasses import dataclass

from torch import Tensor

from jostle.attacks.protocol import labels_alone
from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, anywhere, summed
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.tally import WITHOUT_OWN_GRADIENT, Tally

_LEAST_REPLIES = 5


@dataclass
class Grading(Measurement):
    replies: int = summed()
    graded: bool = anywhere()  # Some replies say more than which class won.

    @property
    def labels_only(self) -> bool:
        return self.replies >= _LEAST_REPLIES and not self.graded


def note_replies(context: StageContext, top_twos: Tensor) -> None:
    grading = context.measured[Grading]
    grading.replies += len(top_twos)
    grading.graded |= not labels_alone(top_twos) and context.oracle.state.reading.kind != "labels"


def finding(facts: Facts) -> Finding | None:
    if not facts.measured[Grading].labels_only:
        return None
    replies, broken = facts.measured[Grading].replies, sorted(facts.measured[Tally].won_by(*WITHOUT_OWN_GRADIENT))
    summary = f"All {replies} replies that were looked at say which class won and nothing more."
    advice = "Attacks on labels need far more queries. If the model has scores, evaluate those: the figure may fall."
    return Finding("labels_only", "masked", summary, advice, {"replies": replies, "broken": len(broken)}, broken)


DIAGNOSTIC = Diagnostic(finding)
