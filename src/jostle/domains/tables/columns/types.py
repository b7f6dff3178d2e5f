"""Decide whether a column holds numbers or categories, from its cells, its features and the model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from jostle.domains.tables.codec import MISSING_CATEGORY, MISSING_NUMBER, Column
from jostle.domains.tables.columns.known import Spellings, unboxed
from jostle.domains.tables.columns.settled import is_own_categorical
from jostle.domains.tables.features import Feature, Features, is_numeric, is_plain
from jostle.errors import InputError
from jostle.extras import require
from jostle.models.card import KnownColumn


def column_of(name: str, cells: Any, features: Features, known: KnownColumn, packed: bool) -> Column:
    """`packed` says that a categorical dtype only saves memory, and is not the user's."""
    if cells.dtype.kind in "mM":
        raise _not_plain(name, "dates or times")
    feature = features.of(name, numeric=False)
    own_order = is_own_categorical(cells, packed)
    if known.codes and known.dtype != "category":
        known = _with_codes(known, cells, own_order)
        if own_order:  # The model takes the codes themselves, and not their places in a pandas categorical.
            cells, own_order = unboxed(cells.astype(object)), False
    if is_numeric(cells) and not feature.categorical and not _takes_categories(name, feature, known):
        return _number_column(name, cells, features.of(name, numeric=True))
    if is_numeric(cells) and known.holds == "categories":
        feature = _within_bounds(name, cells, feature, known)
    if settings := feature.numeric_settings:
        raise InputError(
            f"Column {name!r} is given {settings[0]}, which is for numbers, but holds categories such as "
            f"{cells.iloc[:1].tolist()[0]!r}. Remove it: a category may become any other, unless it is immutable."
        )
    return _category_column(name, cells, feature, known, own_order)


def _with_codes(known: KnownColumn, cells: Any, own_order: bool) -> KnownColumn:
    """Add the model's codes to its categories. CatBoost also takes them as text, if that is what the cells hold."""
    declared = tuple(cells.cat.categories.tolist()) if own_order else ()
    holds_text = any(isinstance(value, str) for value in cells.dropna().iloc[:1])
    codes = tuple(map(str, known.codes)) if holds_text else known.codes
    return replace(known, holds="categories", categories=tuple(dict.fromkeys(known.categories + codes + declared)))


def _within_bounds(name: str, cells: Any, feature: Feature, known: KnownColumn) -> Feature:
    """Turn bounds into a list of the categories within them, where the model takes numbers as categories."""
    if feature.bounds is None or isinstance(feature.categorical, list) or known.holds_words:
        return replace(feature, integer=None)
    lowest, highest = feature.bounds
    if cells.min() < lowest or cells.max() > highest:
        raise InputError(
            f"Column {name!r} ranges from {cells.min():g} to {cells.max():g}, outside its bounds {feature.bounds}."
        )
    values = dict.fromkeys([*known.present, *cells.dropna().unique().tolist()])
    within = [value for value in values if lowest <= value <= highest]
    if not known.present:  # There may be others within the bounds, and the report must say so.
        return replace(feature, integer=None, bounds=None)
    return replace(feature, integer=None, bounds=None, categorical=within)


def _not_plain(name: str, what: str) -> InputError:
    return InputError(f"Column {name!r} holds {what}. Convert it to numbers or text, as the model takes it.")


def _takes_categories(name: str, feature: Feature, known: KnownColumn) -> bool:
    """Return whether a column of numbers is searched as categories.

    Ranks such as 1 to 5 can move by steps, if the user asks for that, and still be values that the model knows.
    Bounds and `integer` do not ask for it: `jostle features` writes them for every column of whole numbers.
    """
    if known.holds != "categories" or (feature.categorical is False and known.dtype != "category"):
        return False
    asks_for_steps = set(feature.numeric_settings) - {"bounds", "integer"}
    if not asks_for_steps or known.holds_words or not known.present or known.dtype == "category":
        return True
    lowest, highest = feature.bounds or (min(known.present), max(known.present))
    steps = [value for value in known.present if value % 1 == 0 and lowest <= value <= highest]
    if feature.immutable or len(steps) == highest - lowest + 1:
        return False
    raise InputError(
        f"Column {name!r} is given {feature.numeric_settings[0]}, but the model takes it as categories, such as "
        f"{known.present[:6]}, and does not know the numbers between them. Give it only categorical = true."
    )


def _number_column(name: str, cells: Any, feature: Feature) -> Column:
    if np.isinf(cells.to_numpy(float, na_value=math.nan)).any():
        raise InputError(f"Column {name!r} holds infinity. Fill in or drop those rows.")
    whole = cells.dtype.kind in "iu" and feature.integer is not False and not cells.hasnans
    return Column(name, "int64" if whole else "float64", MISSING_NUMBER)


def _category_column(name: str, cells: Any, feature: Feature, known: KnownColumn, own_order: bool) -> Column:
    try:
        seen = [_unwrapped(value) for value in cells.dropna().unique().tolist()]
    except TypeError:
        raise _not_plain(name, "lists or other containers") from None
    if odd := [value for value in seen if not is_plain(value)]:
        raise _not_plain(name, f"values of type {type(odd[0]).__name__}")
    declared = cells.cat.categories.tolist() if own_order else []
    truths = [False, True] if seen and all(isinstance(value, bool) for value in seen) else []
    categories = sorted(dict.fromkeys([*(known.present or declared or truths), *seen]), key=str)
    if isinstance(feature.categorical, list):
        categories = _listed(name, feature.categorical, categories, seen, known)
    if known.dtype == "category" and not (known.present or own_order):
        raise InputError(
            f"The model takes {name!r} as a pandas categorical, and did not keep its categories. Give a DataFrame or "
            "a Parquet file with the dtype that it was fitted on."
        )
    if known.dtype == "category" or own_order:
        first = known.present if known.dtype == "category" and known.present else declared
        order = list(dict.fromkeys([*first, *categories]))
        return Column(name, "category", MISSING_CATEGORY, categories, order, own_order and bool(cells.cat.ordered))
    empty_is_none = None in known.categories and len(known.categories) == len(known.present) + 1
    dtype = "object" if empty_is_none and cells.hasnans else _dtype(cells, categories, known)
    return Column(name, dtype, MISSING_CATEGORY, categories, empty_is_none=empty_is_none)


def _unwrapped(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _listed(name: str, listed: list[Any], possible: list[Any], seen: list[Any], known: KnownColumn) -> list[Any]:
    """Return the user's own list, spelt as the data and the model spell it."""
    vocabulary = Spellings(possible)
    respelt = [value if value in vocabulary else vocabulary.respelt(value) for value in listed]
    allowed = dict.fromkeys(value if other is None else other for value, other in zip(listed, respelt))
    if stray := [value for value in seen if value not in allowed]:
        raise InputError(f"Column {name!r} holds {stray[0]!r}, which is not among its categories {listed}. Add it.")
    if known.refuses_unknown and (unknown := [value for value in allowed if value not in vocabulary]):
        raise InputError(f"Column {name!r} may become {unknown[0]!r}, which the model does not know. Remove it.")
    return list(allowed)


def _dtype(cells: Any, categories: list[Any], known: KnownColumn) -> str:
    """Return a dtype that holds every category and the empty cells."""
    if cells.dtype.name == "object":
        return "object"
    words = all(isinstance(value, str) for value in categories)
    if words and cells.dtype.name in ("str", "string"):
        return str(cells.dtype.name)
    if known.dtype == "object" and not words:
        return "object"
    values = [*categories, math.nan] if cells.hasnans else categories
    return str(require("pandas", "tables").Series(values).dtype.name)
