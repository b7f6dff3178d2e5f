"""Read and write the TOML file that says what an attacker may do to each column of a table."""

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from jostle.data.delimited import find
from jostle.domains.tables.columns.one_hot import one_hot_groups
from jostle.errors import InputError
from jostle.toml_text import TomlSection, parse_toml, read_text, without_version

FORMAT_VERSION = 1
MOST_RULES = 500
FOR_NUMBERS = ("bounds", "integer", "increase_only", "decrease_only")

_Switch = Annotated[bool | None, "true or false"]
_Size = Annotated[int, Meta(ge=0)] | Annotated[float, Meta(ge=0)]
_Pair = Annotated[list[int | float], Meta(min_length=2, max_length=2)]
_Categories = Annotated[list[str | int | float | bool], Meta(min_length=1)]
_Groups = list[Annotated[list[Any], Meta(min_length=2)]]


@dataclass(frozen=True)
class _TopSection(TomlSection):
    max_changed: Annotated[Annotated[int, Meta(ge=1)] | None, "a whole number from 1 up"] = None
    one_hot: Annotated[_Groups | None, 'lists of two or more columns, as in [["web", "pos"]]'] = None
    rules: Annotated[list[str], 'a list of texts, as in ["paid <= due"]'] = field(default_factory=list)
    defaults: Annotated[dict[Any, Any], "a section, [defaults]"] = field(default_factory=dict)
    columns: Annotated[dict[Any, Any], "a section for each column, [columns.NAME]"] = field(default_factory=dict)


@dataclass(frozen=True)
class Feature(TomlSection):
    """A feature holds one column's settings. Where a setting is None, the data decides."""

    place = "under [defaults] or [columns.NAME]"

    eps: Annotated[_Size | str | None, 'a number from 0 up, or a share such as "10%"'] = None
    bounds: Annotated[_Pair | None, "[lowest, highest]"] = None
    immutable: _Switch = None
    integer: _Switch = None
    categorical: Annotated[bool | _Categories | None, "true or false, or a list of values"] = None
    increase_only: _Switch = None
    decrease_only: _Switch = None
    computed: Annotated[str | None, 'a formula, such as "paid / due"'] = None

    @property
    def numeric_settings(self) -> list[str]:
        """Return the given settings that make sense only for numbers."""
        given = {name: bool(getattr(self, name)) for name in FOR_NUMBERS}
        given["eps"] = self.eps is not None and not is_zero(self.eps) and share(self.eps) != 1
        given["categorical = false"] = self.categorical is False
        return [name for name, is_given in given.items() if is_given]


@dataclass(frozen=True)
class Features:
    defaults: Feature
    columns: dict[str, Feature]  # Each column that the model takes has its own entry here, without the defaults.
    ignored: list[str]  # These columns have an entry, but the model does not take them.
    max_changed: int | None
    one_hot: list[list[str]]
    rules: list[str]

    def of(self, name: str, numeric: bool) -> Feature:
        """Return a column's own entry, filled in with the defaults that suit it. It never inherits eps."""
        unsuited = ("eps",) if numeric else ("eps", *FOR_NUMBERS)
        inherited = {key: value for key, value in vars(self.defaults).items() if key not in unsuited}
        own = {key: value for key, value in vars(self.columns[name]).items() if value is not None}
        if own.get("increase_only") or own.get("decrease_only"):
            inherited |= {"increase_only": None, "decrease_only": None}
        return Feature(**own if "computed" in own else inherited | own)


def is_zero(eps: float | str) -> bool:
    return eps == 0 or share(eps) == 0


def share(eps: Any) -> float | None:
    """Return 0.1 for "10%", and None for a plain number."""
    if not isinstance(eps, str):
        return None
    try:
        if eps.strip().endswith("%") and 0 <= (percent := float(eps.strip()[:-1])) <= 100:
            return percent / 100
    except ValueError:
        pass
    raise InputError(f'eps is {eps!r}. Give a number, or a share of the range from "0%" to "100%".')


def read_features(given: Any, columns: list[str], every: list[str]) -> Features:
    """Read a TOML file, or a mapping of the same form. The data has `every` column, and the model takes `columns`."""
    where, content = "features", given or {}
    if isinstance(given, str | Path):
        text = read_text(Path(given), "Write one with: jostle features DATA")
        where, content = str(given), parse_toml(text, given)
    if not isinstance(content, Mapping):
        raise InputError(f"features is {content!r:.80}. Pass a TOML file, or a dict with 'defaults' and 'columns'.")
    top = _TopSection.read(without_version(content, FORMAT_VERSION, where), where, [Feature])
    if len(top.rules) > MOST_RULES:
        raise InputError(f"{where} has {len(top.rules):,} rules, and the limit is {MOST_RULES}. Keep those that bind.")
    defaults = _read_feature(f"{where}, [defaults]", top.defaults)
    if defaults.computed is not None:
        raise InputError(f"{where} has computed under [defaults]. Give the formula to its own column.")
    own: dict[str, Feature] = {}
    for name, entry in top.columns.items():
        column = find(str(name), every)
        if column is None:
            hint = suggestion(str(name), columns)
            raise InputError(f"{where} names the column {name!r}, which the data lacks.{hint}")
        if column in own:
            raise InputError(f"{where} has two entries for the column {column!r}. Merge them.")
        own[column] = _read_feature(f"{where}, column {name!r}", entry)
    return Features(
        defaults=defaults,
        columns={column: own.get(column, Feature()) for column in columns},
        ignored=[column for column in own if column not in columns],
        max_changed=top.max_changed,
        one_hot=[list(map(str, group)) for group in top.one_hot or []],
        rules=top.rules,
    )


def suggestion(name: str, among: list[str]) -> str:
    close = difflib.get_close_matches(name, among, 1)
    return f" Did you mean {close[0]!r}?" if close else f" The choices are: {', '.join(among[:30])}."


def _read_feature(where: str, entry: Any) -> Feature:
    if not isinstance(entry, Mapping):
        raise InputError(f"{where} is {entry!r}. Give it settings, such as eps = 0.5 or immutable = true.")
    feature = Feature.read(entry, where, [_TopSection])
    share(feature.eps)  # This refuses text that is no share, even if the value would be overridden.
    if feature.bounds and not feature.bounds[0] <= feature.bounds[1]:
        raise InputError(f"{where} has bounds = {feature.bounds}. Give [lowest, highest].")
    if feature.increase_only and feature.decrease_only:
        raise InputError(f"{where} has both increase_only and decrease_only. Keep one, or give immutable = true.")
    given = [name for name, value in vars(feature).items() if value is not None and value is not False]
    idle = [name for name in given if name not in ("computed", "bounds", "integer")]
    if feature.computed is not None and idle:
        raise InputError(f"{where} is computed, so its {idle[0]} would have no effect. Remove it, or write a rule.")
    return feature


def is_numeric(values: Any) -> bool:
    return bool(values.dtype.kind in "iuf")


def is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float)


def starting_file(frame: Any) -> str:
    """Return TOML that says what the data shows, for the user to edit."""
    groups = one_hot_groups(frame)
    members = {name for group in groups for name in group}
    lines = [
        "# What an attacker may do to each column. Settings: eps (a number, or a share of the range), bounds,",
        "# immutable, integer, categorical, increase_only, decrease_only, computed (a formula).",
        "# Bounds are those seen in the data: check them. As it stands, this file allows much: every number may move",
        "# by 10% of its bounds, and every category may become any other.",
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
            if whole:
                lines.append("integer = true")
        elif not is_numeric(values):
            lines.append("categorical = true")
        lines.append("immutable = false")
    return "\n".join(lines) + "\n"


def _one_hot_lines(groups: list[list[str]]) -> list[str]:
    listed = [f"    {json.dumps(group, ensure_ascii=False)}," for group in groups]
    return ["\n# Each row has exactly one of each group: check them.", "one_hot = [", *listed, "]"] if groups else []
