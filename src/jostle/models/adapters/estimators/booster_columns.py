"""Read what XGBoost, LightGBM and CatBoost keep of the columns that they were fitted on."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any

from jostle.extras import require
from jostle.models.adapters.estimators.catboost_codes import catboost_codes
from jostle.models.card import KnownColumn
from jostle.models.categories import CutCategories, Placement, likeliest

# These are bits of LightGBM's decision_type, which it keeps for each split.
_SPLITS_CATEGORIES, _EXPECTS_EMPTY_CELLS = 0b0001, 0b1100


def xgboost_columns(booster: Any) -> list[KnownColumn]:
    known = [KnownColumn("numbers")] * int(booster.num_features())
    positions = [position for position, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    if not positions:
        return known
    if kept := xgboost_categories(booster):
        for position, categories in kept.items():
            column = KnownColumn("categories", dtype="category", refuses_unknown=True)
            if isinstance(categories, CutCategories):
                known[position] = replace(column, categories=tuple(categories.readable()), cut=categories)
            else:
                known[position] = replace(column, categories=tuple(categories))
        return known
    named = _codes_in_xgboost_splits(booster)
    # With names, it was fitted on a data frame, whose column may have been a pandas categorical or plain codes.
    column = KnownColumn("categories", dtype="category") if booster.feature_names else KnownColumn("numbers")
    for position in positions:
        # A split names the codes of one side only. All that no split names are treated alike, so one stands for them.
        known[position] = _with_a_code_for_the_rest(replace(column, codes=tuple(named[position])))
    return known


def _with_a_code_for_the_rest(column: KnownColumn) -> KnownColumn:
    named = set(column.codes)
    unnamed = next(code for code in count() if code not in named)
    return replace(column, codes=tuple(sorted({*named, unnamed})), assumed_code=unnamed)


def xgboost_categories(booster: Any) -> dict[int, list[Any] | CutCategories]:
    """Return the pandas categories of each column that has some, by position. XGBoost keeps them since 3.1."""
    if not hasattr(booster, "get_categories"):
        return {}
    kept = booster.get_categories(export_to_arrow=True)
    if kept.empty():
        return {}
    return {position: _read(values) for position, (_, values) in enumerate(kept.to_arrow()) if values is not None}


def _read(values: Any) -> list[Any] | CutCategories:
    arrow = require("pyarrow", "tables")
    if arrow.types.is_string(values.type):
        pieces = tuple(values.view(arrow.binary()).to_pylist())
        if not b"".join(pieces).isascii() and _xgboost_cuts_categories():
            return CutCategories(pieces)
    return list(values.to_pylist())


@cache
def _xgboost_cuts_categories() -> bool:
    frame = require("pandas", "tables").DataFrame({"letter": ["é"]}, dtype="category")
    matrix = require("xgboost", "xgboost").DMatrix(frame, enable_categorical=True)
    kept = matrix.get_categories(export_to_arrow=True)
    ((_, values),) = kept.to_arrow()
    return bool(values.view(require("pyarrow", "tables").binary()).to_pylist() != ["é".encode()])


def _codes_in_xgboost_splits(booster: Any) -> defaultdict[int, set[int]]:
    learner = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    codes = defaultdict[int, set[int]](set)
    for tree in learner.get("gbtree", learner)["model"].get("trees", ()):
        for node, start, size in zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"]):
            codes[tree["split_indices"][node]].update(tree["categories"][start : start + size])
    return codes


def lightgbm_header(booster: Any, field: str) -> list[str]:
    """Return the words of one line at the top of the model's text, or none if it has no such line."""
    line = re.search(rf"^{field}=(.*)", booster.model_to_string(num_iteration=1), re.MULTILINE)
    return line[1].split() if line else []


def lightgbm_columns(booster: Any) -> list[KnownColumn]:
    """Read `feature_infos`, where a column is "[least:most]", codes such as "-1:3:0", or "none" if constant."""
    infos = lightgbm_header(booster, "feature_infos")
    lists = [tuple(categories) for categories in booster.pandas_categorical or ()]
    known = []
    for column, info in enumerate(infos):
        codes = _lightgbm_codes(info)
        ranks = [rank for rank, categories in enumerate(lists) if _could_be_codes(info, len(categories))]
        placements = tuple(Placement(column, rank, lists[rank], split_as_categories=bool(codes)) for rank in ranks)
        known.append(KnownColumn("anything" if placements else "numbers", codes=codes, placements=placements))
    if any(one.codes for one in known):
        for column in _columns_with_unlisted_values(booster):
            known[column] = _with_a_code_for_the_rest(known[column])
    # The data has the last word, but this first guess says how the cells of a CSV file are to be read.
    every = [placement for column in known for placement in column.placements]
    for placement in likeliest(every, lambda placement: float(placement.split_as_categories)):
        known[placement.column] = known[placement.column].as_categorical(placement.categories)
    return known


def _columns_with_unlisted_values(booster: Any) -> set[int]:
    """Return the categorical columns in which LightGBM met values that `feature_infos` does not list.

    It leaves out rare codes, and treats them like empty cells. Only if it met either do its splits expect empty cells.
    """
    text = booster.model_to_string()
    splits = zip(_field_of_splits(text, "split_feature"), _field_of_splits(text, "decision_type"))
    return {column for column, kind in splits if kind & _SPLITS_CATEGORIES and kind & _EXPECTS_EMPTY_CELLS}


def _field_of_splits(model_text: str, field: str) -> list[int]:
    lines = re.findall(rf"^{field}=(.*)", model_text, re.MULTILINE)
    return [int(word) for line in lines for word in line.split()]


def _lightgbm_codes(info: str) -> tuple[int, ...]:
    if info == "none" or info.startswith("["):
        return ()
    # The code -1 stands for an empty cell.
    return tuple(sorted(code for code in map(int, info.split(":")) if code >= 0))


def _could_be_codes(info: str, categories: int) -> bool:
    values = map(float, info.strip("[]").split(":")) if info.startswith("[") else _lightgbm_codes(info)
    return all(value % 1 == 0 and 0 <= value < categories for value in values)


def catboost_columns(model: Any, width: int) -> list[KnownColumn]:
    """CatBoost says which columns hold categories, but keeps only hashes of their values."""
    known = [KnownColumn("numbers")] * width
    column, codes = KnownColumn("categories", dtype="object", hidden_by=type(model).__name__), catboost_codes(model)
    for position in model.get_cat_feature_indices():
        known[position] = replace(column, codes=codes.get(position, ()))
    for position in getattr(model, "get_text_feature_indices", list)():
        known[position] = KnownColumn("text")
    return known
