"""Name the columns for which the search may have covered less than the model knows."""

from dataclasses import dataclass
from typing import Any

from jostle.domains.tables.codec import Column
from jostle.domains.tables.columns.limits import FIXED_AS_ASKED, ColumnLimits
from jostle.domains.tables.columns.settled import is_own_categorical
from jostle.domains.tables.features import Features
from jostle.models.card import KnownColumn

_MOST_NAMED = 5


@dataclass(frozen=True)
class Doubts:
    """While there is any doubt, nothing is proved."""

    may_be_codes: list[str]
    may_have_more_categories: list[str]
    hidden_by: list[str]  # These steps or models do not show what they know.

    @property
    def reason(self) -> str:
        """This clause says why nothing is proved. It is empty if there is no doubt."""
        unknown = []
        if self.may_be_codes:
            unknown.append(f"whether the whole numbers in {_named(self.may_be_codes)} stand for categories")
        if self.may_have_more_categories:
            unknown.append(f"which other categories {_named(self.may_have_more_categories)} may have")
        return f"{' or '.join(self.hidden_by)} does not show {', or '.join(unknown)}" if unknown else ""

    @property
    def note(self) -> str:
        if not self.reason:
            return ""
        return (
            f"The figure may be too high: {self.reason}, so a value that its encoder or its code knows may not have "
            "been tried. In the features, give such a column categorical = [its values], or categorical = false."
        )


def column_doubts(
    frame: Any,
    columns: list[Column],
    limits: list[ColumnLimits],
    features: Features,
    known: dict[str, KnownColumn],
    packed: bool,
) -> Doubts:
    """What the user has said of a column, in its features or by a categorical dtype, leaves no doubt."""
    codes, categories = [], []
    for column, searched in zip(columns, limits):
        name, cells = column.name, frame[column.name]
        stays_as_asked = searched.fixed and searched.radius_from in FIXED_AS_ASKED
        if not known[name].hidden_by or stays_as_asked or searched.one_hot or _holds_flags(column, cells):
            continue
        feature = features.of(name, numeric=column.categories is None)
        if column.categories is None:
            is_stated = bool(feature.numeric_settings) or feature.integer is not None
            if not is_stated and (cells.dropna() % 1 == 0).all():
                codes.append(name)
        else:
            has_full_dtype = is_own_categorical(cells, packed) and not known[name].hidden
            if not isinstance(feature.categorical, list) and not has_full_dtype:
                categories.append(name)
    return Doubts(codes, categories, list(dict.fromkeys(known[name].hidden_by for name in codes + categories)))


def _holds_flags(column: Column, cells: Any) -> bool:
    values = set(cells.dropna().unique().tolist() if column.categories is None else column.categories)
    return values <= {0, 1}


def _named(names: list[str]) -> str:
    listed = ", ".join(map(repr, names[:_MOST_NAMED]))
    return listed if len(names) <= _MOST_NAMED else f"{listed} and {len(names) - _MOST_NAMED} more"


def assumed_code_notes(columns: list[Column], frame: Any, known: dict[str, KnownColumn]) -> list[str]:
    """Say where a code is searched that neither the data nor the model's splits show."""
    notes = []
    for column in columns:
        code = known[column.name].assumed_code
        is_searched = known[column.name].holds == "numbers" and code in (column.categories or ())
        if is_searched and not (frame[column.name] == code).any():
            notes.append(
                f"In {column.name!r}, code {code} stands for the codes that none of the model's splits names. If there "
                "are none, list the codes in the features as categorical = [...]."
            )
    return notes
