"""What an attacker may do to each column of a table, and the TOML file that says so."""

import difflib
import json
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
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
_MOST_CATEGORIES = 50  # a text column with more is taken for a name or an id


@dataclass(frozen=True)
class Feature:
    """None means that the data decides."""

    eps: float | str | None = None  # in the column's units, or a share of its range such as "10%"
    bounds: list[float] | None = None
    immutable: bool | None = None
    integer: bool | None = None
    categorical: bool | list[Any] | None = None  # or the values that it may take
    increase_only: bool = False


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


def read_features(given: Any, columns: list[str], ignored: list[str]) -> dict[str, Feature]:
    """`given` is a TOML file, or a mapping of the same form. Each column gets the defaults, then its own entry."""
    where, content = "features", given or {}
    if isinstance(given, str | Path):
        try:
            where, content = str(given), tomllib.loads(read_text(Path(given), MOST_BYTES))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{given} is not valid TOML: {error}") from None
    parts = {plain(key): value for key, value in content.items()}
    if not isinstance(version := parts.pop("formatversion", FORMAT_VERSION), int) or version > FORMAT_VERSION:
        raise InputError(
            f"{where} has format_version {version!r}, not the number {FORMAT_VERSION}. Correct it, or upgrade jostle."
        )
    if stray := [
        key for key, part in parts.items() if key not in ("defaults", "columns") or not isinstance(part, Mapping)
    ]:
        raise InputError(f"{where} has {stray[0]!r} at its top. Put settings under [defaults] or [columns.NAME].")
    defaults, own = _settings(f"{where}, [defaults]", parts.get("defaults", {})), {}
    for name, entry in parts.get("columns", {}).items():
        column = find(name, columns)
        if column is None and find(name, ignored) is None:
            raise InputError(f"{where} names the column {name!r}, which the data lacks.{_suggestion(name, columns)}")
        own[column] = _settings(f"{where}, column {name!r}", entry)
    return {column: Feature(**defaults | own.get(column, {})) for column in columns}


def _suggestion(name: str, among: list[str]) -> str:
    close = difflib.get_close_matches(name, among, 1)
    return f" Did you mean {close[0]!r}?" if close else f" The choices are: {', '.join(among[:30])}."


def _settings(where: str, entry: Any) -> dict[str, Any]:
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
        else:
            wanted, good = "true or false", isinstance(value, bool | list if name == "categorical" else bool)
        if not good:
            raise InputError(f"{where} has {name} = {value!r}. Give {wanted}.")
        settings[name] = value
    return settings


def _is_number(value: Any, least: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value >= least


def is_numeric(values: Any) -> bool:
    return bool(values.dtype.kind in "iuf")


def holds_names(values: Any) -> bool:
    return not is_numeric(values) and values.nunique() > _MOST_CATEGORIES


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
            lines.append(f"bounds = {[(int if whole else float)(end) for end in (present.min(), present.max())]}")
            lines += ["integer = true"] * whole
        elif not is_numeric(values):
            lines.append("categorical = true")
        lines.append(f"immutable = {json.dumps(holds_names(values))}")
    return "\n".join(lines) + "\n"
