"""What an attacker may do to each column of a table, and the TOML file that says so."""

import difflib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from jostle.data.delimited import find, plain, read_text
from jostle.domains.tables.columns.one_hot import one_hot_groups
from jostle.errors import InputError
from jostle.toml_text import parse_toml

FORMAT_VERSION = 1
MOST_BYTES = 4 * 2**20
MOST_RULES = 500
FOR_NUMBERS = ("bounds", "integer", "increase_only", "decrease_only")
_AT_THE_TOP = ("max_changed", "one_hot", "rules")


@dataclass(frozen=True)
class Feature:
    """None means that the data decides."""

    eps: float | str | None = None  # in the column's units, or a share of its range such as "10%"
    bounds: list[float] | None = None
    immutable: bool | None = None
    integer: bool | None = None
    categorical: bool | list[Any] | None = None  # or the values that it may take
    increase_only: bool | None = None
    decrease_only: bool | None = None
    computed: str | None = None  # its formula

    @property
    def numeric_settings(self) -> list[str]:
        """Those given that make sense only for numbers."""
        given = {name: bool(getattr(self, name)) for name in FOR_NUMBERS}
        given["eps"] = self.eps is not None and not is_zero(self.eps) and share(self.eps) != 1
        given["categorical = false"] = self.categorical is False
        return [name for name, is_given in given.items() if is_given]


@dataclass(frozen=True)
class Features:
    defaults: Feature
    columns: dict[str, Feature]  # for each column that the model takes: its own entry, without the defaults
    ignored: list[str]  # columns that have an entry, and that the model does not take
    max_changed: int | None = None
    one_hot: list[list[str]] = field(default_factory=list)
    rules: list[str] = field(default_factory=list)

    def of(self, name: str, numeric: bool) -> Feature:
        """The defaults that suit the column, under its own entry. Its eps is only ever its own."""
        unsuited = ("eps",) if numeric else ("eps", *FOR_NUMBERS)
        inherited = {key: value for key, value in vars(self.defaults).items() if key not in unsuited}
        own = {key: value for key, value in vars(self.columns[name]).items() if value is not None}
        if own.get("increase_only") or own.get("decrease_only"):
            inherited |= {"increase_only": None, "decrease_only": None}
        return Feature(**own if "computed" in own else inherited | own)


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
        where, content = str(given), parse_toml(read_text(Path(given), MOST_BYTES), given)
    if not isinstance(content, Mapping):
        raise InputError(f"features is {content!r:.80}. Pass a TOML file, or a dict with 'defaults' and 'columns'.")
    parts = {plain(key): value for key, value in content.items()}
    if len(parts) < len(content):
        raise InputError(f"{where} has one section under two spellings, among {list(content)}. Merge them.")
    if not isinstance(version := parts.pop("formatversion", FORMAT_VERSION), int) or version > FORMAT_VERSION:
        raise InputError(
            f"{where} has format_version {version!r}, not the number {FORMAT_VERSION}. Correct it, or upgrade jostle."
        )
    cap, groups, rules = (parts.pop(plain(name), None) for name in _AT_THE_TOP)
    if stray := [
        key for key, part in parts.items() if key not in ("defaults", "columns") or not isinstance(part, Mapping)
    ]:
        raise InputError(
            f"{where} has {stray[0]!r} at its top, where only max_changed, one_hot and rules stand. Put other "
            "settings under [defaults] or [columns.NAME]."
        )
    defaults = _settings(f"{where}, [defaults]", parts.get("defaults", {}))
    if defaults.computed is not None:
        raise InputError(f"{where} has computed under [defaults]. Give the formula to its own column.")
    own: dict[str, Feature] = {}
    for name, entry in parts.get("columns", {}).items():
        column = find(str(name), every)
        if column is None:
            hint = suggestion(str(name), columns)
            raise InputError(f"{where} names the column {name!r}, which the data lacks.{hint}")
        if column in own:
            raise InputError(f"{where} has two entries for the column {column!r}. Merge them.")
        own[column] = _settings(f"{where}, column {name!r}", entry)
    ignored = [column for column in own if column not in columns]
    return Features(
        defaults=defaults,
        columns={column: own.get(column, Feature()) for column in columns},
        ignored=ignored,
        max_changed=_cap(where, cap),
        one_hot=_groups(where, [] if groups is None else groups),
        rules=_rules(where, [] if rules is None else rules),
    )


def _cap(where: str, given: Any) -> int | None:
    if given is not None and not (isinstance(given, Integral) and _is_number(given, 1)):
        raise InputError(f"{where} has max_changed = {given!r:.80}. Give a whole number from 1 up.")
    return None if given is None else int(given)


def _groups(where: str, given: Any) -> list[list[str]]:
    if not _is_list_of(given, list | tuple) or not all(len(group) > 1 for group in given):
        raise InputError(
            f'{where} has one_hot = {given!r:.80}. Give lists of two or more columns, as in [["web", "pos"]].'
        )
    return [list(map(str, group)) for group in given]


def _rules(where: str, given: Any) -> list[str]:
    if not _is_list_of(given, str):
        raise InputError(f'{where} has rules = {given!r:.80}. Give a list of texts, as in ["paid <= due"].')
    if len(given) > MOST_RULES:
        raise InputError(f"{where} has {len(given):,} rules, and the limit is {MOST_RULES}. Keep those that bind.")
    return list(given)


def _is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(entry, kind) for entry in value)


def suggestion(name: str, among: list[str]) -> str:
    close = difflib.get_close_matches(name, among, 1)
    return f" Did you mean {close[0]!r}?" if close else f" The choices are: {', '.join(among[:30])}."


def _settings(where: str, entry: Any) -> Feature:
    if not isinstance(entry, Mapping):
        raise InputError(f"{where} is {entry!r}. Give it settings, such as eps = 0.5 or immutable = true.")
    names, settings = [part.name for part in fields(Feature)], {}
    for key, value in entry.items():
        if find(key, _AT_THE_TOP):
            raise InputError(f"{where} has {key}, which is for the whole table. Move it above the first [section].")
        if (name := find(key, names)) is None:
            raise InputError(f"{where} has the unknown setting {key!r}.{suggestion(key, names)}")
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
        elif name == "computed":
            wanted, good = 'a formula, such as "paid / due"', isinstance(value, str)
        else:
            wanted, good = "true or false", isinstance(value, bool)
        if not good:
            raise InputError(f"{where} has {name} = {value!r}. Give {wanted}.")
        if name in settings:
            raise InputError(f"{where} gives {name} twice. Keep one.")
        settings[name] = value
    share(settings.get("eps"))  # refuses text that is no share, also where it would be overridden
    _require_compatible(where, settings)
    return Feature(**settings)


def _require_compatible(where: str, settings: dict[str, Any]) -> None:
    if settings.get("increase_only") and settings.get("decrease_only"):
        raise InputError(f"{where} has both increase_only and decrease_only. Keep one, or give immutable = true.")
    idle = [name for name, value in settings.items() if value is not False and name not in ("bounds", "integer")]
    if "computed" in settings and len(idle) > 1:
        idle.remove("computed")
        raise InputError(f"{where} is computed, so its {idle[0]} would have no effect. Remove it, or write a rule.")


def _is_number(value: Any, least: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value) >= least


def is_numeric(values: Any) -> bool:
    return bool(values.dtype.kind in "iuf")


def is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float)


def starting_file(frame: Any) -> str:
    """TOML that says what the data shows, for the user to edit."""
    groups = one_hot_groups(frame)
    members = {name for group in groups for name in group}
    lines = [
        "# What an attacker may do to each column. Settings: eps (a number, or a share of the range), bounds,",
        "# immutable, integer, categorical, increase_only, decrease_only, computed (a formula).",
        "# Bounds are those seen in the data: check them.",
        f"format_version = {FORMAT_VERSION}",
        "\n# max_changed = 3",
        '# rules = ["paid <= due", "`late fee` == 0 or days > 30"]',
        *_one_hot_lines(groups),
        "\n[defaults]",
        'eps = "10%"',
    ]
    for name, values in frame.items():
        present = values.dropna()
        lines.append(f"\n[columns.{json.dumps(str(name), ensure_ascii=False)}]")
        if str(name) in members:
            lines.append("# In a one-hot group.")
        elif is_numeric(values) and len(present):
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


def _one_hot_lines(groups: list[list[str]]) -> list[str]:
    listed = [f"    {json.dumps(group, ensure_ascii=False)}," for group in groups]
    return ["\n# Each row has exactly one of each group: check them.", "one_hot = [", *listed, "]"] if groups else []
