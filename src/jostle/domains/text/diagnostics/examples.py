"""Notice what the examples have in common: changes that made another word, and changes that cleaning would undo."""

from dataclasses import dataclass
from itertools import islice

from jostle.domains.text.changes import changed_spans
from jostle.domains.text.characters import visible, word_key
from jostle.domains.text.codec import decode
from jostle.domains.text.kinds.invisible import INVISIBLE
from jostle.domains.text.kinds.lookalikes import LOOKALIKES
from jostle.domains.text.model import TextModel
from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, input_set, sets_by_name, summed
from jostle.evaluation.stage import Diagnostic

_SHORTEST_WORD = 2
_MOST_QUOTED = 3
_TO_LATIN = {letter: min(twins) for letter, twins in LOOKALIKES.items() if not letter.isascii()}
_CLEANING = str.maketrans(_TO_LATIN | dict.fromkeys(INVISIBLE, ""))


@dataclass
class TextExamples(Measurement):
    examples: int = summed()
    other_words: dict[str, set[int]] = sets_by_name()  # These inputs are by the change, such as "slow → glow".
    undone_by_cleaning: set[int] = input_set()


def _look(context: StageContext) -> None:
    model = context.oracle.model
    assert isinstance(model, TextModel)
    outcomes, rows, measured = context.outcomes, context.outcomes.broken, context.measured[TextExamples]
    measured.examples = len(rows)
    examples = decode(context.threat.apply(outcomes.best[rows], context.x, rows))
    swaps = context.threat.parameters(outcomes.best[rows], context.clean[rows]).get("swaps", rows * 0)
    only_swaps = (swaps == outcomes.distance[rows]).tolist()  # The user's own table is meant to make other words.
    for index, clean, example, is_meant in zip(
        outcomes.index[rows].tolist(), decode(context.x[rows]), examples, only_swaps
    ):
        if example.translate(_CLEANING) == clean:
            measured.undone_by_cleaning.add(index)
        for old, new in () if is_meant else changed_spans(clean, example):
            word = word_key(new)
            if len(word) >= _SHORTEST_WORD and word in model.vocabulary.words and word != word_key(old):
                measured.other_words.setdefault(visible(f"{old} → {new}"), set()).add(index)


def _other_words(facts: Facts) -> Finding | None:
    measured = facts.measured[TextExamples]
    if not (inputs := sorted(set[int]().union(*measured.other_words.values()))):
        return None
    quoted = "; ".join(
        f"{words} in input {min(at)}" for words, at in islice(measured.other_words.items(), _MOST_QUOTED)
    )
    summary = (
        f"In {len(inputs)} of the {measured.examples} examples, a change made another word that the data or the "
        f"model's vocabulary has: {quoted}."
    )
    advice = "Read those examples. Where the meaning changed, the model's new answer may be right."
    return Finding("other_words", "remark", summary, advice, {"inputs": len(inputs)}, inputs)


def _cleaning(facts: Facts) -> Finding | None:
    measured = facts.measured[TextExamples]
    if not (inputs := sorted(measured.undone_by_cleaning)):
        return None
    summary = (
        f"{len(inputs)} of the {measured.examples} examples turn back into their clean texts once zero-width "
        "characters are removed and lookalikes are mapped to Latin letters."
    )
    advice = "Clean text in that way before the model, and evaluate again. Unicode's NFKC form alone does neither."
    return Finding("cleaning_would_help", "remark", summary, advice, {"inputs": len(inputs)}, inputs)


OTHER_WORDS = Diagnostic(_other_words, at_close=_look)
CLEANING = Diagnostic(_cleaning)
