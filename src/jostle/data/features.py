"""What an attacker may do to each column of a table, and the TOML file that says so."""

import difflib
import json
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any

from jostle.data.delimited import find, plain, read_text
from jostle.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT_VERSION = 1
MOST_BYTES = 4 * 2**20
_FOR_NUMBERS = ("bounds", "integer", "increase_only")


@dataclass(frozen=True)
class Feature:
    """None means that the data decides."""

    eps: float | str | None = None  # in the column's units, or a share of its range such as "10%"
    bounds: list[float] | None = None
    immutable: bool | None = None
    integer: bool | None = None
    categorical: bool | list[Any] | None = None  # or the values that it may take
    increase_only: bool | None = None

    @property
    def numeric_settings(self) -> list[str]:
        """Those given that make sense only for numbers."""
        given = {name: bool(getattr(self, name)) for name in _FOR_NUMBERS}
        given["eps"] = self.eps is not None and not is_zero(self.eps) and share(self.eps) != 1
        given["categorical = false"] = self.categorical is False
        return [name for name, is_given in given.items() if is_given]


@dataclass(frozen=True)
class Features:
    defaults: Feature
    columns: dict[str, Feature]  # for each column that the model takes: its own entry, without the defaults
    ignored: list[str]  # columns that have an entry, and that the model does not take

    def of(self, name: str, numeric: bool) -> Feature:
        """The defaults that suit the column, under its own entry. Its eps is only ever its own."""
        unsuited = ("eps",) if numeric else ("eps", *_FOR_NUMBERS)
        inherited = {key: value for key, value in vars(self.defaults).items() if key not in unsuited}
        own = {key: value for key, value in vars(self.columns[name]).items() if value is not None}
        return Feature(**inherited | own)


def is_zero(eps: float | str) -> bool:
    return eps == 0 or share(eps) == 0


def share(eps: Any) -> float | None:
    """0.1 for "10%", and None for a plain number."""
    if not isinstance(eps, str):
        return None
    try:
        if eps.strip().endswith("%") and 0 <= (percent := float(eps.strip()[:-1])) <= 100:
            return percent / 100
    except ValueError:
        pass
    raise InputError(f'eps is {eps!r}. Give a number, or a share of the range from "0%" to "100%".')


def read_features(given: Any, columns: list[str], every: list[str]) -> Features:
    """`given` is a TOML file, or a mapping of the same form. The model takes `columns`, out of `every` one."""
    where, content = "features", given or {}
    if isinstance(given, str | Path):
        if not Path(given).is_file():
            raise InputError(f"There is no file {given}. Write one with: jostle features DATA")
        try:
            where, content = str(given), tomllib.loads(read_text(Path(given), MOST_BYTES))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{given} is not valid TOML: {error}") from None
    if not isinstance(content, Mapping):
        raise InputError(f"features is {content!r:.80}. Pass a TOML file, or a dict with 'defaults' and 'columns'.")
    parts = {plain(key): value for key, value in content.items()}
    if len(parts) < len(content):
        raise InputError(f"{where} has one section under two spellings, among {list(content)}. Merge them.")
    if not isinstance(version := parts.pop("formatversion", FORMAT_VERSION), int) or version > FORMAT_VERSION:
        raise InputError(
            f"{where} has format_version {version!r}, not the number {FORMAT_VERSION}. Correct it, or upgrade jostle."
        )
    if stray := [
        key for key, part in parts.items() if key not in ("defaults", "columns") or not isinstance(part, Mapping)
    ]:
        raise InputError(f"{where} has {stray[0]!r} at its top. Put settings under [defaults] or [columns.NAME].")
    defaults = _settings(f"{where}, [defaults]", parts.get("defaults", {}))
    own: dict[str, Feature] = {}
    for name, entry in parts.get("columns", {}).items():
        column = find(str(name), every)
        if column is None:
            suggestion = _suggestion(str(name), columns)
            raise InputError(f"{where} names the column {name!r}, which the data lacks.{suggestion}")
        if column in own:
            raise InputError(f"{where} has two entries for the column {column!r}. Merge them.")
        own[column] = _settings(f"{where}, column {name!r}", entry)
    ignored = [column for column in own if column not in columns]
    return Features(defaults, {column: own.get(column, Feature()) for column in columns}, ignored)


def _suggestion(name: str, among: list[str]) -> str:
    close = difflib.get_close_matches(name, among, 1)
    return f" Did you mean {close[0]!r}?" if close else f" The choices are: {', '.join(among[:30])}."


def _settings(where: str, entry: Any) -> Feature:
    if not isinstance(entry, Mapping):
        raise InputError(f"{where} is {entry!r}. Give it settings, such as eps = 0.5 or immutable = true.")
    names, settings = [field.name for field in fields(Feature)], {}
    for key, value in entry.items():
        if (name := find(key, names)) is None:
            raise InputError(f"{where} has the unknown setting {key!r}.{_suggestion(key, names)}")
        if name == "eps":
            wanted, good = (
                'a number from 0 up, or a share such as "10%"',
                isinstance(value, str) or _is_number(value, 0),
            )
        elif name == "bounds":
            pair = isinstance(value, list | tuple) and len(value) == 2
            wanted, good = (
                "[lowest, highest]",
                pair and _is_number(value[0], -math.inf) and _is_number(value[1], value[0]),
            )
        elif name == "categorical":
            wanted = "true or false, or a list of values"
            good = isinstance(value, bool) or (isinstance(value, list) and bool(value) and all(map(is_plain, value)))
        else:
            wanted, good = "true or false", isinstance(value, bool)
        if not good:
            raise InputError(f"{where} has {name} = {value!r}. Give {wanted}.")
        if name in settings:
            raise InputError(f"{where} gives {name} twice. Keep one.")
        settings[name] = value
    share(settings.get("eps"))  # refuses text that is no share, also where it would be overridden
    return Feature(**settings)


def _is_number(value: Any, least: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value) >= least


def is_numeric(values: Any) -> bool:
    return bool(values.dtype.kind in "iuf")


def is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float)


def starting_file(frame: Any) -> str:
    """TOML that says what the data shows, for the user to edit."""
    lines = [
        "# What an attacker may do to each column. Settings: eps (a number, or a share of the range), bounds,",
        "# immutable, integer, categorical, increase_only. Bounds are those seen in the data: check them.",
        f"format_version = {FORMAT_VERSION}",
        "\n[defaults]",
        'eps = "10%"',
    ]
    for name, values in frame.items():
        present = values.dropna()
        lines.append(f"\n[columns.{json.dumps(str(name), ensure_ascii=False)}]")
        if is_numeric(values) and len(present):
            whole = bool((present % 1 == 0).all())
            ends = [(int if whole else float)(end) for end in (present.min(), present.max())]
            lines.append(
                f"bounds = {ends}" if ends[0] < ends[1] else f"# Always {ends[0]} in the data: give it bounds."
            )
            lines += ["integer = true"] * whole
        elif not is_numeric(values):
            lines.append("categorical = true")
        lines.append("immutable = false")
    return "\n".join(lines) + "\n"
