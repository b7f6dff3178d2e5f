"""Notice texts that the model reads only in part, and texts that the threat cannot change."""

from dataclasses import dataclass

from jostle.domains.text.codec import decode
from jostle.domains.text.model import TextModel
from jostle.domains.text.threat import TextThreat
from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, highest, input_set
from jostle.evaluation.stage import Diagnostic


@dataclass
class OddTexts(Measurement):
    cut_short: set[int] = input_set()
    most_tokens: int = highest()
    unchangeable: set[int] = input_set()


def _look(context: StageContext) -> None:
    model, threat, measured = context.oracle.model, context.threat, context.measured[OddTexts]
    assert isinstance(model, TextModel) and isinstance(threat, TextThreat)
    attacked = context.outcomes.attackable.tolist()
    for index, text, is_attacked in zip(context.outcomes.index.tolist(), decode(context.x), attacked):
        if model.network is not None and model.network.is_cut_short(text):
            measured.cut_short.add(index)
            measured.most_tokens = model.network.most_tokens or 0
        draft = threat.draft_of(text)
        if is_attacked and next(threat.moves(draft, range(len(draft.characters) + 1)), None) is None:
            measured.unchangeable.add(index)


def _cut_short(facts: Facts) -> Finding | None:
    measured = facts.measured[OddTexts]
    if not (inputs := sorted(measured.cut_short)):
        return None
    summary = f"The model read only the first {measured.most_tokens:,} tokens of {len(inputs)} inputs."
    advice = "Whatever comes after those has no effect on its answer. Split long texts if all of them should count."
    return Finding("cut_short", "remark", summary, advice, {"inputs": len(inputs)}, inputs)


def _unchangeable(facts: Facts) -> Finding | None:
    if not (inputs := sorted(facts.measured[OddTexts].unchangeable)):
        return None
    summary = f"For {len(inputs)} inputs the threat allows no change at all, so they are robust whatever the model."
    advice = (
        "Check that this is meant. They may have no word of the table or no letter with a lookalike, or be protected."
    )
    return Finding("no_room", "remark", summary, advice, {"inputs": len(inputs)}, inputs)


CUT_SHORT = Diagnostic(_cut_short, probe=_look)
UNCHANGEABLE = Diagnostic(_unchangeable)
