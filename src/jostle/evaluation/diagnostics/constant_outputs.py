"""Notice a model that gives the same answer to everything."""

from dataclasses import dataclass

from torch import Tensor

from jostle.attacks.protocol import labels_alone
from jostle.evaluation.context import StageContext
from jostle.evaluation.diagnostics.labels_only import Grading
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, anywhere, summed
from jostle.evaluation.stage import Diagnostic


@dataclass
class Variety(Measurement):
    varied: bool = anywhere()  # The replies to some clean inputs or probes differ.
    moved: int = summed()  # For so many inputs, the best point or its answer is not the clean one.


def note_variety(context: StageContext, top_twos: Tensor, winners: Tensor) -> None:
    context.measured[Variety].varied |= not labels_alone(top_twos) or bool((winners != winners[0]).any())


def _count_moved(context: StageContext) -> None:
    outcomes = context.outcomes
    context.measured[Variety].moved = int(
        (context.judge.has_moved() | (outcomes.answer != outcomes.clean_scores.argmax(1))).sum()
    )


def finding(facts: Facts) -> Finding | None:
    measured = facts.measured
    if measured[Variety].varied or measured[Variety].moved or not facts.survivors or not facts.movable:
        return None
    summary = "The model gave the same answer to every input and every probe."
    advice = "Check that its weights are loaded and that it reads its input. Include inputs of more than one class."
    return Finding("constant_outputs", "inconclusive", summary, advice, {"replies": measured[Grading].replies})


DIAGNOSTIC = Diagnostic(finding, at_close=_count_moved)
