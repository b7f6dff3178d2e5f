"""From a service's labels to its classes."""

import re
from typing import Any

from jostle.models.adapters.served.described.paths import Misread, ReplyPath, decoded, outline
from jostle.models.adapters.served.quoting import Quoter
from jostle.models.outputs import MOST_CLASSES

_WHOLE_NUMBER = re.compile(r"-?\d+")
_INDEX = re.compile(r"\d{1,9}")


def are_numbers(classes: tuple[str, ...]) -> bool:
    return bool(classes) and all(map(_WHOLE_NUMBER.fullmatch, classes))


class Labels:
    def __init__(self, classes: tuple[str, ...], quote: Quoter, passed_on_by_name: bool) -> None:
        """Labels are passed on by name if their reader knows the classes' values, and otherwise as indices."""
        self.classes, self._quote, self._by_name = classes, quote, passed_on_by_name
        self._positions = {name: position for position, name in enumerate(classes)}
        self._takes_indices = not any(map(_WHOLE_NUMBER.fullmatch, classes))

    def position(self, label: Any, path: ReplyPath) -> int:
        spelt = self._spelt(label, path)
        if (position := self._find(spelt)) is None:
            raise self._unknown(spelt)
        return position

    def passed_on(self, position: int) -> str:
        return self.classes[position] if self._by_name else str(position)

    def decision(self, label: Any, path: ReplyPath) -> str:
        """One that is no class may yet mean no answer, which is for the goal to say."""
        spelt = self._spelt(label, path)
        if (position := self._find(spelt)) is not None:
            return self.passed_on(position)
        reads_as_index = spelt.isdecimal() and not self._by_name
        if reads_as_index or not self._quote.may_pass_on(spelt):
            raise self._unknown(spelt)
        return spelt

    def decoded(self, value: Any) -> Any:
        """Decode JSON inside a text, unless the text names a class, as "[0, 10]" may."""
        return value if isinstance(value, str) and value.strip() in self._positions else decoded(value)

    def _spelt(self, label: Any, path: ReplyPath) -> str:
        label = self.decoded(label)
        if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
            return str(int(label))
        if not isinstance(label, str):
            found = "a fraction" if isinstance(label, float) else outline(label, self._quote)
            raise Misread(f"{path} finds {found}, where it needs a name or a whole number. Correct the path.")
        return label.strip()

    def _find(self, spelt: str) -> int | None:
        if spelt in self._positions:
            return self._positions[spelt]
        is_index = self._takes_indices and _INDEX.fullmatch(spelt) and int(spelt) < (len(self.classes) or MOST_CLASSES)
        return int(spelt) if is_index else None

    def _unknown(self, spelt: str) -> Misread:
        return Misread(
            f"It answered {self._quote(repr(spelt))}, which is not among the classes. "
            'List every label that it gives at the top of the file, as in classes = ["cat", "dog"].'
        )
