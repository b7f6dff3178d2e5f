"""Follow paths into a JSON reply, such as `results[input].tags[*].name`."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum
from typing import Any

from jostle.models.adapters.served import wire
from jostle.models.adapters.served.credentials import Quoter

_STEP = re.compile(
    r"""\.?\[\s*(?:(?P<each>\*|input)|(?P<index>-?\d{1,9})|(?P<mark>["'])(?P<quoted>.*?)(?P=mark))\s*\]"""
    r"|\.(?P<key>[^.\[\]]+)"
)
_MOST_DOUBTFUL = 16  # A mistake in the file is reported after this many replies, since each may be paid for.


class Each(Enum):
    """This kind of step goes into every entry of a list."""

    INPUT = "input"  # The list has an entry for each input of the request.
    ENTRY = "*"


Step = str | int | Each


class Misread(Exception):
    """The reply is not as the file says. The message says how, and what to do."""


class LeftOut(Misread):
    """A key is absent or null, as when a service leaves out an empty list. A mistyped path looks the same."""

    def __init__(self, message: str, siblings: list[str], key: str) -> None:
        super().__init__(message)
        self.has_siblings = bool(siblings)
        self.resembles_a_sibling = bool(get_close_matches(key, siblings, cutoff=0.8))


@dataclass(frozen=True)
class ReplyPath:
    setting: str
    steps: tuple[Step, ...]

    @classmethod
    def parse(cls, setting: str, text: str) -> "ReplyPath | None":
        """Return None if the text is no path. A dot alone means the whole reply."""
        rest = re.sub(r"^\$(?=[.\[]|$)", "", text.strip())  # A JSONPath starts with a dollar sign.
        if rest in ("", "."):
            return cls(setting, ())
        if rest[0] not in ".[":
            rest = f".{rest}"
        found = list(_STEP.finditer(rest))
        return cls(setting, tuple(map(_step, found))) if "".join(match[0] for match in found) == rest else None

    def __str__(self) -> str:
        return f'{self.setting} = "{_path_text(self.steps) or "."}"'

    def find(self, reply: Any, number: int, inputs: int, quote: Quoter) -> Any:
        """Return what the path leads to for input `number`, in the reply to a request with `inputs` inputs."""
        return self._follow(reply, 0, (number, inputs), quote)

    def _follow(self, value: Any, depth: int, input_of: tuple[int, int], quote: Quoter) -> Any:
        if depth == len(self.steps):
            return value
        step, (number, inputs) = self.steps[depth], input_of
        value = decoded(value)
        if isinstance(step, str):
            return self._follow(self._member(value, step, depth, quote), depth + 1, input_of, quote)
        if not isinstance(value, list):
            raise self._dead_end(depth, "a list", value, quote)
        if step is Each.ENTRY:
            return [self._follow(entry, depth + 1, input_of, quote) for entry in value]
        if step is Each.INPUT and len(value) != inputs:
            raise self._dead_end(depth, f"a list of {inputs}, one for each input sent,", value, quote)
        index = number if isinstance(step, Each) else step
        if not -len(value) <= index < len(value):
            raise self._dead_end(depth, f"the entry [{index}]", value, quote)
        return self._follow(value[index], depth + 1, input_of, quote)

    def _member(self, value: Any, key: str, depth: int, quote: Quoter) -> Any:
        is_object = isinstance(value, dict)
        if is_object and value.get(key) is not None:
            return value[key]
        may_be_left_out = is_object and self._may_be_left_out(depth) and not _reports_an_error(value)
        if is_object and key in value:
            if may_be_left_out and depth + 1 < len(self.steps):  # Go writes an empty list as null.
                raise LeftOut(str(self._dead_end(depth + 1, "a list or an object", None, quote)), [], key)
            return None
        dead_end = self._dead_end(depth, f"the key {key!r}", value, quote)
        raise LeftOut(str(dead_end), list(value), key) if may_be_left_out else dead_end

    def _may_be_left_out(self, depth: int) -> bool:
        """Return true if the key at this depth holds one input's whole list, and not a part of it or other inputs."""
        picks_an_entry_later = any(isinstance(step, int) or step is Each.INPUT for step in self.steps[depth:])
        return Each.ENTRY not in self.steps[:depth] and not picks_an_entry_later

    def _dead_end(self, depth: int, wanted: str, value: Any, quote: Quoter) -> Misread:
        place = _path_text(self.steps[:depth]) or "the top of the reply"
        return Misread(f"{self} needs {wanted} at {place}, and finds {outline(value, quote)}. Correct the path.")


def decoded(value: Any) -> Any:
    """Return the object, list or text that a text holds as JSON, however often it was encoded, or else the value."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            value = wire.parse_json(value.encode())
        except (ValueError, RecursionError):
            break
    return value


def _reports_an_error(members: dict[str, Any]) -> bool:
    return any(key.lower() in ("error", "errors", "errormessage") and value for key, value in members.items())


def outline(value: Any, quote: Quoter) -> str:
    if isinstance(value, dict):
        return f"an object with the keys {quote(list(value))}"
    if isinstance(value, list):
        return f"a list of {len(value)}" + (f", the first being {outline(value[0], quote)}" if value else "")
    if isinstance(value, str):
        return f"the text {quote(repr(value))}"
    if value is None:
        return "null"
    return "true or false" if isinstance(value, bool) else "a number"


def _step(match: re.Match[str]) -> Step:
    if match["each"]:
        return Each(match["each"])
    return int(match["index"]) if match["index"] else match["key"] or match["quoted"]


def _path_text(steps: tuple[Step, ...]) -> str:
    parts = (f".{step}" if isinstance(step, str) else f"[{getattr(step, 'value', step)}]" for step in steps)
    return "".join(parts).removeprefix(".")


class Omissions:
    """This tells a list that a service left out, because it was empty, from a mistake in the path to it.

    Once the paths have led to a list they are right, and any list that is absent counts as empty.
    Until then, a reply that has other keys in the list's place casts doubt on them.
    """

    def __init__(self) -> None:
        self._paths_are_confirmed = False
        self._doubtful: list[LeftOut] = []

    def note_found(self) -> None:
        self._paths_are_confirmed = True

    def note_left_out(self, left_out: LeftOut) -> None:
        """Raise Misread if a mistake in the path is the likelier cause."""
        if self._paths_are_confirmed or not left_out.has_siblings:
            return
        if left_out.resembles_a_sibling:
            raise left_out
        self._doubtful.append(left_out)
        if len(self._doubtful) >= _MOST_DOUBTFUL:
            self.require_no_doubt()

    def require_no_doubt(self) -> None:
        doubtful, self._doubtful = self._doubtful, []
        if doubtful and not self._paths_are_confirmed:
            raise Misread(
                f"{doubtful[0]} No reply so far has had that key. If the service leaves out an empty list, "
                "start the data with an input for which it lists something."
            )
