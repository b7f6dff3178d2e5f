"""Read TOML, and check it against a declared schema, with the same refusals for every kind of file."""

import difflib
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

import msgspec

from jostle.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MOST_BYTES = 4 * 2**20
_MOST_LEVELS = 100
_Section = TypeVar("_Section", bound="TomlSection")


def read_text(path: Path, if_missing: str = "Check the path.", *, may_be_pipe: bool = False) -> str:
    """Return the text of a small file that a person wrote. No error quotes it, since it may hold a secret."""
    if not (path.exists() and not path.is_dir() if may_be_pipe else path.is_file()):
        raise InputError(f"There is no file {path}. {if_missing}")
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MiB. Check that it is the file.")
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} is not UTF-8 text, in line {line}. Save it as UTF-8.") from None


def parse_toml(text: str, source: object, advice: str = "Correct it there.") -> dict[str, Any]:
    """Return the contents of `text`. Errors name its `source`, and a mistake of syntax also gets the `advice`."""
    too_deep = InputError(f"{source} nests its values too deeply. Flatten them.")
    try:
        contents = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:  # TOMLDecodeError is one, and so is a number with too many digits.
        raise InputError(f"{source} is not valid TOML: {error}. {advice}") from None
    # Dotted keys nest without any recursion in the parser, and would overflow the stack of whatever reads them next.
    if _count_levels(contents) > _MOST_LEVELS:
        raise too_deep
    return contents


def _count_levels(contents: dict[str, Any]) -> int:
    levels = 0
    containers: list[Any] = [contents]
    while containers:
        levels += 1
        values = [value for one in containers for value in (one.values() if isinstance(one, dict) else one)]
        containers = [value for value in values if isinstance(value, dict | list)]
    return levels


def without_version(table: Mapping[str, Any], version: int, source: object) -> dict[str, Any]:
    """Check format_version and take it out. Do this first, because a later version may have other keys."""
    keys = [key for key in table if is_same_key(key, "format_version")]
    if any(table[key] not in (version, str(version)) for key in keys):
        raise InputError(f"{source} has a format_version other than {version}. Correct it, or upgrade jostle.")
    return {key: value for key, value in table.items() if key not in keys}


def is_same_key(written: object, name: str) -> bool:
    """Return whether two keys differ only in letter case, spaces and punctuation."""
    first, second = (re.sub(r"[\W_]+", "", str(key)).casefold() for key in (written, name))
    return first == second


def by_known_keys(
    table: Mapping[str, Any], names: Collection[str], where: object, advice: str, misplaced: Mapping[str, str] = {}
) -> dict[str, Any]:
    """Return the table with each key spelt as in `names`, and refuse any other key.

    The error suggests a close name if there is one, and otherwise gives the `advice`. `misplaced` maps the keys that
    belong in other sections to the places where they go.
    """
    known = {}
    for key, value in table.items():
        name = next((name for name in (*names, *misplaced) if is_same_key(key, name)), None)
        if name is None:
            close = difflib.get_close_matches(str(key).lower(), names, 1)
            hint = f"Did you mean {close[0]!r}?" if close else advice
            raise InputError(f"{where} has the unknown key {key!r}. {hint}")
        if name not in names:
            raise InputError(f"{where} has {name} in the wrong place. Put it {misplaced[name]}.")
        if name in known:
            raise InputError(f"{where} gives {name} twice. Keep one.")
        known[name] = value
    return known


@dataclass(frozen=True)
class TomlSection:
    """A subclass is a schema. Each field has a default, and the type `Annotated[type, "the same in words"]`."""

    place: ClassVar[str] = "at the top, above the first [section]"
    may_hold_secrets: ClassVar[bool] = False  # If it may, no error quotes a value.

    @classmethod
    def read(
        cls: type[_Section], table: Mapping[str, Any], where: object, others: Sequence[type["TomlSection"]]
    ) -> _Section:
        """Check a table against this schema. `others` are the schemas of the file's other sections."""
        types = {one.name: one.type for one in fields(cls)}
        misplaced = {one.name: other.place for other in others for one in fields(other)}
        known = by_known_keys(table, types, where, f"The keys there are: {', '.join(types)}.", misplaced)
        settings = {}
        for name, value in known.items():
            if value is None:  # TOML has no None, but a dict from Python may use it to leave a key out.
                continue
            kind, in_words = get_args(types[name])
            try:
                settings[name] = msgspec.convert(_as_builtin(value), kind)
            except msgspec.ValidationError:
                seen = f"the wrong kind of value for {name}" if cls.may_hold_secrets else f"{name} = {value!r:.80}"
                raise InputError(f"{where} has {seen}. Give {in_words}.") from None
        return cls(**settings)


def _as_builtin(value: Any) -> Any:
    """Convert numpy's scalars, which a dict from Python may hold, and which msgspec refuses."""
    if isinstance(value, list | tuple):
        return [_as_builtin(entry) for entry in value]
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return str(value) if isinstance(value, str) else value
