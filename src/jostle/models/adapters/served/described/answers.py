"""Find each input's scores and label in a service's JSON, and hand them on as plain values."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jostle.models.adapters.served.credentials import Quoter
from jostle.models.adapters.served.described.description import ReplyFormat
from jostle.models.adapters.served.described.paths import LeftOut, Misread, Omissions, ReplyPath, decoded, outline
from jostle.models.replies.labels import ClassLabels, Decided, spelling


@dataclass(frozen=True)
class Prediction:
    """A service said this of one input."""

    scores: list[float] | dict[str, float] | None  # A list is in the order of the classes. A dict holds the top few.
    decision: str | None


class AnswerReader:
    def __init__(self, reply: ReplyFormat, classes: tuple[str, ...], by_name: bool, quote: Quoter) -> None:
        """With `by_name`, the oracle knows the classes, so it is given their names and not their indices."""
        self._format, self._labels, self._by_name, self._quote = reply, ClassLabels(classes), by_name, quote
        self._omissions = Omissions()

    def read(self, reply: Any, inputs: int) -> list[Prediction]:
        reply = decoded(reply)
        return [self._prediction(reply, number, inputs) for number in range(inputs)]

    def joined(self, predictions: list[Prediction]) -> Any:
        """Return the predictions in the form that a model in this process would give."""
        self._omissions.require_no_doubt()
        scores: list[Any] = [prediction.scores for prediction in predictions]
        decisions = np.array([prediction.decision for prediction in predictions], object)
        if self._format.scores is None:
            return decisions
        if self._format.only_top:
            return scores
        if len(widths := set(map(len, scores))) > 1:
            raise Misread(
                f"It gave {min(widths)} scores for one input and {max(widths)} for another. If it lists only the top "
                "few, give their labels and only_top = true under [reply]."
            )
        return np.array(scores) if self._format.decision is None else Decided(np.array(scores), decisions)

    def _prediction(self, reply: Any, number: int, inputs: int) -> Prediction:
        form = self._format
        paths = form.scores, form.labels, form.decision
        scores, labels, decision = (self._find(path, reply, number, inputs) for path in paths)
        left_out = [found for found in (scores, labels) if isinstance(found, LeftOut)]
        if not left_out:
            self._omissions.note_found()
        elif form.scores and not any(found for found in (scores, labels) if found not in left_out):
            self._omissions.note_left_out(left_out[0])
            return Prediction(self._by_class(form.scores, [], []), decision=None)
        else:  # Labels came without their scores, or scores without their labels.
            raise left_out[0]
        return Prediction(
            scores=self._scores(form.scores, decoded(scores), self._decoded_label(labels)) if form.scores else None,
            decision=self._decision(decision, form.decision) if form.decision else None,
        )

    def _find(self, path: ReplyPath | None, reply: Any, number: int, inputs: int) -> Any:
        """Return what the path leads to, or `LeftOut` where the list may be empty and is absent."""
        try:
            return path.find(reply, number, inputs, self._quote) if path else None
        except LeftOut as left_out:
            if not self._format.only_top:
                raise
            return left_out

    def _scores(self, path: ReplyPath, scores: Any, labels: Any) -> list[float] | dict[str, float]:
        if self._format.labels is not None:
            return self._by_class(self._format.labels, _listed(labels), self._numbers(path, _listed(scores)))
        if isinstance(scores, dict):
            return self._by_class(path, list(scores), self._numbers(path, list(scores.values())))
        if self._format.only_top:
            raise Misread("The top few scores do not say whose they are. Give the path to their labels under [reply].")
        return self._numbers(path, _listed(scores))

    def _numbers(self, path: ReplyPath, values: list[Any]) -> list[float]:
        if not values and not self._format.only_top:
            raise Misread(f"{path} finds no scores. Correct the path.")
        return [self._number(path, value) for value in values]

    def _number(self, path: ReplyPath, value: Any) -> float:
        """Many servers write NaN as null, and some write numbers as text."""
        try:
            return math.nan if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            fixes: dict[type, str] = {
                dict: "Go on to the scores, as in [*].score, and give the path to their labels too.",
                list: "If the outer list has an entry for each input, add [input] to the path.",
            }
            fix = fixes.get(type(value), "Correct the path; a label's path goes in decision.")
            raise Misread(f"{path} finds {outline(value, self._quote)}, where it needs a score. {fix}") from None

    def _by_class(self, path: ReplyPath, labels: list[Any], scores: list[float]) -> list[float] | dict[str, float]:
        if len(labels) != len(scores):
            raise Misread(
                f"{path} finds {len(labels)} labels for {len(scores)} scores. It must say whose each score is; "
                "the path to the service's one answer goes in decision."
            )
        by_class = {self._position(label, path): score for label, score in zip(labels, scores)}
        if len(by_class) < len(labels):
            raise Misread(f"{path} finds the same label twice for one input. Correct the path.")
        if self._format.only_top:
            listed = by_class or {0: math.nan}  # An empty list is no answer, and must not read as a right one.
            return {self._passed_on(position): score for position, score in listed.items()}
        count = len(self._labels.classes) or max(2, max(by_class) + 1)
        if len(by_class) < count:
            raise Misread(
                f"It gave scores for {len(by_class)} of {count} classes. If it lists only the top few, add "
                "only_top = true under [reply]; otherwise correct classes."
            )
        return [by_class[position] for position in range(count)]

    def _position(self, label: Any, path: ReplyPath) -> int:
        text = self._label_text(label, path)
        if (position := self._labels.find(text)) is None:
            raise self._unknown(text)
        return position

    def _passed_on(self, position: int) -> str:
        return str(self._labels.classes[position] if self._by_name else position)

    def _decision(self, label: Any, path: ReplyPath) -> str:
        """A label that is no class is passed on where that is safe, since it may mean no answer."""
        text = self._label_text(label, path)
        if (position := self._labels.find(text)) is not None:
            return self._passed_on(position)
        reads_as_index = text.isdecimal() and not self._by_name
        if reads_as_index or not self._quote.may_pass_on(text):
            raise self._unknown(text)
        return text

    def _decoded_label(self, value: Any) -> Any:
        """Decode JSON inside a text, unless the text names a class, as "[0, 10]" may."""
        return value if isinstance(value, str) and value.strip() in self._labels.by_spelling else decoded(value)

    def _label_text(self, label: Any, path: ReplyPath) -> str:
        label = self._decoded_label(label)
        if isinstance(label, str | int) or (isinstance(label, float) and label.is_integer()):
            return spelling(label).strip()
        found = "a fraction" if isinstance(label, float) else outline(label, self._quote)
        raise Misread(f"{path} finds {found}, where it needs a name or a whole number. Correct the path.")

    def _unknown(self, label: str) -> Misread:
        return Misread(
            f"It answered {self._quote(repr(label))}, which is not among the classes. "
            'List every label that it gives at the top of the file, as in classes = ["cat", "dog"].'
        )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
