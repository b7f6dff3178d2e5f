"""Define the kinds of flag. Each kind knows how it is typed, and how it is written in a file of options."""

from argparse import Action, ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jostle.spec import paths

AddArgument = Callable[..., Action]


@dataclass(frozen=True)
class Flag:
    """A plain flag takes one value. If it is given twice, the later value wins."""

    metavar: str | None = None
    parse: Callable[[str], Any] = str
    paths: Callable[[Path, str], str] | None = None  # If the value can hold paths, this is a function of paths.py.
    name: str | None = None  # A flag is spelt like its option, unless it has a name here.

    def spellings(self, name: str) -> list[str]:
        return [name]

    def add(self, add_argument: AddArgument, name: str, help: str) -> None:
        """Add the flag to a parser, which collects a list with a value for each time that it is given."""
        add_argument(f"--{name}", action="append", type=self.parse, metavar=self.metavar, help=help)

    def combine(self, values: list[Any]) -> Any:
        """Return the option's value, from the list that the parser or `from_file` made."""
        return values[-1]

    def override(self, in_file: Any, typed: Any) -> Any:
        """Return the option's value when both the file and the command line set it."""
        return typed

    def from_file(self, spelling: str, value: Any, folder: Path) -> list[Any]:
        """Return the list that the parser would collect if this value from a file in `folder` were typed."""
        parsed = []
        for text in self._as_typed(value):
            try:
                parsed.append(self.parse(self.paths(folder, text) if self.paths else text))
            except (TypeError, ValueError):
                raise ArgumentTypeError(f"invalid {self.parse.__name__} value: {text!r}") from None
        return parsed

    def _as_typed(self, value: Any) -> list[str]:
        texts = _texts(value)
        if isinstance(value, list) and any("," in text for text in texts):
            raise ArgumentTypeError("an entry of the list holds a comma, which would split it in two")
        return [",".join(texts)]


@dataclass(frozen=True)
class Positional(Flag):
    nargs: str | None = None

    def add(self, add_argument: AddArgument, name: str, help: str) -> None:
        action = add_argument(action="append", nargs=self.nargs, metavar=self.metavar or name, help=help)
        action.required = False  # A file of options may give it, so it is looked for once that has been read.


class Switch(Flag):
    def add(self, add_argument: AddArgument, name: str, help: str) -> None:
        add_argument(f"--{name}", action="append_const", const=True, help=help)

    def from_file(self, spelling: str, value: Any, folder: Path) -> list[Any]:
        if not isinstance(value, bool):
            raise ArgumentTypeError(f"{value!r} is not true or false, which have no quotes")
        return [value]


class SwitchOrValue(Switch):
    """This flag has three forms, as in --prove, --prove 30 and --no-prove."""

    def spellings(self, name: str) -> list[str]:
        return [name, f"no-{name}"]

    def add(self, add_argument: AddArgument, name: str, help: str) -> None:
        add_argument(
            f"--{name}", action="append", nargs="?", const=True, type=self.parse, metavar=self.metavar, help=help
        )
        add_argument(f"--no-{name}", action="append_const", const=False, help=f"Do not {name} anything.")

    def from_file(self, spelling: str, value: Any, folder: Path) -> list[Any]:
        if spelling.startswith("no-"):
            (is_off,) = super().from_file(spelling, value, folder)
            return [False] if is_off else []
        return [value] if isinstance(value, bool) else Flag.from_file(self, spelling, value, folder)


class TextOrTable(Flag):
    """A file may give this flag's value as a table, which is passed on as it is, but for a path in it."""

    def from_file(self, spelling: str, value: Any, folder: Path) -> list[Any]:
        if not isinstance(value, dict):
            return super().from_file(spelling, value, folder)
        if isinstance(value.get("table"), str):
            return [value | {"table": paths.file(folder, value["table"])}]
        return [value]


class Repeated(Flag):
    """This flag collects its values in a list. A file gives them as a list, or as a table of NAME=VALUE pairs."""

    def combine(self, values: list[Any]) -> Any:
        return values

    def _as_typed(self, value: Any) -> list[str]:
        if isinstance(value, dict) and value:
            return [f"{name}={entry}" for name, entry in value.items()]
        return _texts(value)


class Merged(Repeated):
    """This flag's values are dicts, which are merged into one."""

    def combine(self, values: list[Any]) -> Any:
        return {name: entry for value in values for name, entry in value.items()}


def choice(*names: str) -> Flag:
    def parse(text: str) -> str:
        if text.lower() not in names:
            raise ArgumentTypeError(f"invalid choice: {text!r} (choose from {', '.join(names)})")
        return text.lower()

    return Flag("{" + ",".join(names) + "}", parse)


def _texts(value: Any) -> list[str]:
    entries = value if isinstance(value, list) else [value]
    if not entries or "" in entries or not all(type(entry) in (str, int, float) for entry in entries):
        raise ArgumentTypeError(f"it is {value!r:.80}, and needs text, a number, or a list of those")
    return [str(entry) for entry in entries]
