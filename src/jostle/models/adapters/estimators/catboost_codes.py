"""CatBoost keeps only hashes of its categories. Those that are small whole numbers can be found again by hashing."""

import importlib
import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

_CODES = range(-1, 10_000)  # These codes are tried.
_MULTIPLIER = 0x4906BA494954CB65  # CatBoost multiplies by this to make the keys of its target statistics.


def catboost_codes(model: Any) -> dict[int, tuple[int, ...]]:
    """Return the codes that the model is seen to know, by the position of their column."""
    is_catboost = any(kind.__module__.startswith("catboost.") for kind in type(model).__mro__)
    if not is_catboost or not model.get_cat_feature_indices():
        return {}
    catboost = importlib.import_module("catboost")  # The model came from it, so it is installed.
    try:
        exported = catboost_json(model)
        hashes = _hashes_of_codes(catboost)
    except catboost.CatBoostError:  # A model with text or embedding features cannot be exported.
        return {}
    keys = _keys_of_statistics(exported)
    codes = {}
    for feature in exported["features_info"].get("categorical_features", ()):
        one_hot, counted = set(feature.get("values", ())), keys[feature["feature_index"]]
        codes[feature["flat_feature_index"]] = tuple(
            code for code, hashed in hashes.items() if hashed in one_hot or _key(hashed) in counted
        )
    return codes


def catboost_json(model: Any, pool: Any = None) -> Any:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        return json.loads(path.read_text("utf-8"))


@cache
def _hashes_of_codes(catboost: Any) -> dict[int, int]:
    """CatBoost shows its hashes only in the export of a model with a pool, so the smallest model is fitted for that."""
    pool = catboost.Pool(np.array(_CODES)[:, None], [code % 2 for code in _CODES], cat_features=[0])
    model = catboost.CatBoostClassifier(iterations=1, depth=1, thread_count=1, verbose=0, allow_writing_files=False)
    entries = catboost_json(model.fit(pool), pool)["features_info"]["cat_features_hash"]
    # The list gives them without a sign, and the model uses them as signed 32-bit numbers.
    return dict(sorted((int(entry["value"]), (entry["hash"] + 2**31) % 2**32 - 2**31) for entry in entries))


def _keys_of_statistics(exported: Any) -> defaultdict[int, set[int]]:
    """Return the keys of the tables that go by one categorical column alone, by that column's rank among them."""
    keys = defaultdict[int, set[int]](set)
    for description, table in exported.get("ctr_data", {}).items():
        first, *others = json.loads(description)["identifier"]
        if not others and first["combination_element"] == "cat_feature_value":
            keys[first["cat_feature_index"]].update(map(int, table["hash_map"][:: table["hash_stride"]]))
    return keys


def _key(hashed: int) -> int:
    return _MULTIPLIER * _MULTIPLIER * hashed % 2**64
