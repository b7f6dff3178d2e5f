"""Say what an example changed in a row, in the user's own names."""

from jostle.domains.tables.codec import Column
from jostle.domains.tables.columns.one_hot import stem
from jostle.problem.wording import SearchedThreat

_DIGITS = range(6, 18)


def change_in_words(columns: list[Column], threat: SearchedThreat, before: list[float], after: list[float]) -> str:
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
    digits = next(digits for digits in _DIGITS if _spelt(old, digits) != _spelt(new, digits))
    return f"{_spelt(old, digits)} to {_spelt(new, digits)}"


def _spelt(value: float, digits: int) -> str:
    return str(round(value)) if value % 1 == 0 or abs(value) >= 10**digits else f"{value:.{digits}g}"
