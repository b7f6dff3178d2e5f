"""Put a table's limits, its constraints and an example's changes into words."""

from dataclasses import asdict
from typing import Any

from jostle.domains.tables.codec import Column
from jostle.domains.tables.columns.limits import ColumnLimits
from jostle.domains.tables.columns.one_hot import stem
from jostle.domains.tables.rules.constraints import Constraints
from jostle.domains.tables.threat import LEAST_SHARE
from jostle.evaluation.distances import finite
from jostle.problem.wording import SearchedThreat, Section, Wording

BY_COLUMN = "set for each column"
_DIGITS = range(6, 18)


def searched_table(columns: list[ColumnLimits], constraints: Constraints) -> SearchedThreat:
    searched: SearchedThreat = {"norm": "linf", "columns": [_searched_column(limits) for limits in columns]}
    if constraints.max_changed is not None:
        searched["max_changed"] = constraints.max_changed
    if constraints:
        searched["one_hot"] = [[columns[member].name for member in group] for group in constraints.one_hot]
        searched["rules"] = [rule.text for rule in constraints.rules]
    return searched


def _searched_column(limits: ColumnLimits) -> dict[str, Any]:
    return asdict(limits) | {
        "radius": None if limits.radius is None else float(limits.radius),
        "bounds": None if limits.bounds is None else [finite(end) for end in limits.bounds],
    }


class TableWording(Wording):
    def headline(self) -> str:
        return f"with limits {BY_COLUMN}" if BY_COLUMN in self.sizes else super().headline()

    def what_was_searched(self) -> str:
        searched, columns = self.searched, self.searched["columns"]
        computed = sum(bool(column.get("computed")) for column in columns)
        fixed = sum(column["fixed"] for column in columns) - computed
        following = f"{computed} computed, " if computed else ""
        parts = [f"{len(columns) - fixed - computed} columns within their limits, {following}and {fixed} fixed"]
        if "max_changed" in searched:
            parts.append(f"at most {searched['max_changed']} changed")
        for key, name in (("one_hot", "one-hot group"), ("rules", "rule")):
            if count := len(searched.get(key, [])):
                parts.append(f"1 {name}" if count == 1 else f"{count} {name}s")
        return "; ".join(parts)

    def sections(self) -> list[Section]:
        searched = self.searched
        # The members of a one-hot group are listed with the constraints.
        columns = [column for column in searched.get("columns", []) if column["fixed"] or not column.get("one_hot")]
        limits = [(column["name"], _movement(column), _bounds(column)) for column in columns]
        ties = [("Cap", f"at most {searched['max_changed']} changed in a row")] if "max_changed" in searched else []
        ties += [("One of", ", ".join(group)) for group in searched.get("one_hot", [])]
        ties += [("Rule", rule) for rule in searched.get("rules", [])]
        return [
            Section("What each column was allowed", limits, ("Column", "May move by", "Bounds")),
            Section("What every row had to obey", ties),
        ]

    def _spelt(self, distance: float, short: bool) -> str:
        return f"{100 * distance:.3g}%" if short else f"{100 * distance:.3g}% of the range"

    def tick(self, size: str) -> str:
        return size.removesuffix(" of the range").replace(BY_COLUMN, "as set")

    def farthest_within(self, eps: float) -> float:
        # The next step of a whole number lies a mere hair beyond the share that ends at the step before.
        return max(eps * (1 + 1e-13), LEAST_SHARE)


def _movement(column: dict[str, Any]) -> str:
    if column.get("computed"):
        return f"computed as {column['computed']}"
    if column["fixed"]:
        return f"fixed ({column['radius_from']})" if column["radius_from"] else "fixed"
    if column["kind"] == "category":
        return f"any of {column['categories']} values"
    sign = "+" if column["increase_only"] else "-" if column.get("decrease_only") else "±"
    return f"{sign}{_to_digits(column['radius'], _DIGITS[0])} ({column['radius_from']})"


def _bounds(column: dict[str, Any]) -> str:
    bounds_bind = not column["fixed"] or (column.get("computed") and column["bounds_from"] == "features")
    if not bounds_bind or column["bounds"] is None:
        return ""
    low, high = ("no limit" if end is None else _to_digits(end, _DIGITS[0]) for end in column["bounds"])
    origin = "as you set them" if column["bounds_from"] == "features" else "from the data"
    return f"{low} to {high} ({origin})"


def change_in_words(columns: list[Column], threat: SearchedThreat, before: list[float], after: list[float]) -> str:
    """Say what an example changed in a row, in the user's own names."""
    changed = {column.name: (column, old, new) for column, old, new in zip(columns, before, after) if old != new}
    groups = {name: group for group in threat.get("one_hot", []) for name in group}
    computed = {column["name"] for column in threat["columns"] if column.get("computed")}
    chosen, following = list[str](), list[str]()
    for name, (column, old, new) in changed.items():
        if name not in groups:
            (following if name in computed else chosen).append(f"{name} {_from_and_to(column, old, new)}")
        elif old:
            (hot,) = (other for other in groups[name] if other in changed and other != name)
            shared = stem(groups[name])
            chosen.append(
                f"{shared.rstrip('_-=:. ')} {name.removeprefix(shared)} to {hot.removeprefix(shared)}".strip()
            )
    return ", ".join(chosen) + (f" (and so {', '.join(following)})" if following else "")


def _from_and_to(column: Column, old: float, new: float) -> str:
    """Use as many digits as tell the two values apart."""
    if column.categories is not None:
        return f"{column.as_cell(old)} to {column.as_cell(new)}"
    digits = next(digits for digits in _DIGITS if _to_digits(old, digits) != _to_digits(new, digits))
    return f"{_to_digits(old, digits)} to {_to_digits(new, digits)}"


def _to_digits(value: float, digits: int) -> str:
    return str(round(value)) if value % 1 == 0 or abs(value) >= 10**digits else f"{value:.{digits}g}"
