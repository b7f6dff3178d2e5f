"""Read XGBoost's trees from its JSON."""

import json
from typing import Any

import numpy as np

from jostle.models.adapters.estimators.booster_columns import xgboost_categories
from jostle.models.categories import CutCategories
from jostle.proofs.claims import NoProof
from jostle.proofs.estimators.bisection import first_true
from jostle.proofs.estimators.ensemble import (
    SINGLE,
    Ensemble,
    Tree,
    as_single,
    boosting_slack,
    class_of,
    log_odds_base,
)
from jostle.proofs.estimators.features import as_codes, categorical_positions, is_sparse
from jostle.proofs.estimators.inputs import LARGEST, Array


def read_xgboost(model: Any, sample: Any, probability: float | None) -> Ensemble:
    booster = model.get_booster()
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, outputs = learner["objective"]["name"], len(model.classes_)
    covered = ("binary:logistic",) if outputs == 2 else ("multi:softprob", "multi:softmax")
    if objective not in covered or callable(model.objective):
        raise NoProof(f"XGBClassifier with the objective {model.objective} and {outputs} classes is not covered")
    outputs = 1 if outputs == 2 else outputs
    trees = _trees(learner, outputs)
    offsets = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float32).ravel()
    offsets = -np.log(1 / offsets - 1) if outputs == 1 else np.broadcast_to(offsets, outputs)
    base = log_odds_base(offsets, probability)
    categories = _categories(booster, sample)

    def numbers(batch: Any) -> Array:
        if is_sparse(batch) and not batch.data.all():
            raise NoProof("XGBoost tells a stored zero from an absent one, and the sparse pipeline gives both")
        return as_codes(batch, categories)

    return Ensemble(
        trees=trees,
        base=base,
        is_left=lambda values, thresholds: as_single(values) < thresholds,
        numbers=numbers,
        probabilities=model.predict_proba,
        slack=boosting_slack(trees, base, SINGLE, probability),
        blanks=_blanks(np.nan if model.missing is None else float(model.missing), is_sparse(sample)),
    )


def _trees(learner: dict[str, Any], outputs: int) -> list[Tree]:
    booster = learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise NoProof(f"XGBClassifier with the booster {booster['name']} is not covered")
    model = booster.get("gbtree", booster)["model"]
    if "iteration_indptr" not in model:
        raise NoProof("XGBoost before version 2 is not covered")
    last_round = learner["attributes"].get("best_iteration")
    used = model["trees"][: None if last_round is None else model["iteration_indptr"][int(last_round) + 1]]
    if not used:
        raise NoProof("XGBClassifier has no trees")
    weights = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * len(used)
    return [_tree(tree, weight, output, outputs) for tree, weight, output in zip(used, weights, model["tree_info"])]


def _tree(tree: dict[str, Any], weight: float, output: int, outputs: int) -> Tree:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise NoProof("XGBClassifier with multi_strategy='multi_output_tree' is not covered")
    left = np.array(tree["left_children"])
    conditions = as_single(np.array(tree["split_conditions"], float))  # A leaf keeps its value here.
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"])
    return Tree(
        left=left,
        right=np.array(tree["right_children"]),
        feature=np.array(tree["split_indices"]) * _is_attached(tree),
        threshold=conditions,
        empty_left=np.array(tree["default_left"]),
        has_blanks=np.ones(len(left), bool),
        values=np.where(left < 0, conditions * weight, 0)[:, None],
        first_class=class_of(output, outputs),
        sets={node: (np.array(tree["categories"][start : start + size]), False) for node, start, size in spans},
    )


def _is_attached(tree: dict[str, Any]) -> Array:
    """Pruned nodes stay in the arrays, with a feature that does not exist."""
    return np.array(tree["split_indices"]) < int(tree["tree_param"]["num_feature"])


def _categories(booster: Any, sample: Any) -> dict[int, Any]:
    """Since version 3.1, XGBoost recodes pandas categoricals to those that it was fitted on."""
    categories = {at: sample.iloc[:, at].cat.categories for at in categorical_positions(sample)}
    for at, kept in xgboost_categories(booster).items() if categories else ():
        if not isinstance(kept, CutCategories):
            categories[at] = kept
        elif not kept.match(categories[at]) or len(set(kept.pieces)) < len(kept.pieces):
            raise NoProof("XGBoost kept too little of some categories with letters outside ASCII to tell them apart")
    return categories


def _blanks(missing: float, sparse: bool) -> tuple[float, float]:
    if np.isnan(missing):
        return (0.0, float(np.nextafter(0, 1))) if sparse else (np.inf, np.inf)
    if sparse and missing != 0:
        raise NoProof(f"XGBClassifier with missing={missing} behind a sparse pipeline is not covered")
    marker = float(np.float32(missing))
    start = first_true(lambda values: as_single(values) >= marker, 1, LARGEST**2)
    stop = first_true(lambda values: as_single(values) > marker, 1, LARGEST**2)
    return float(start[0]), float(stop[0])
