"""Read LightGBM's trees from its text format."""

from typing import Any

import numpy as np

from jostle.proofs.claims import NoProof
from jostle.proofs.estimators.ensemble import (
    DOUBLE,
    Ensemble,
    Tree,
    as_single,
    boosting_slack,
    class_of,
    log_odds_base,
    set_bits,
)
from jostle.proofs.estimators.features import as_codes, categorical_positions
from jostle.proofs.estimators.inputs import Array

_ZERO = float(np.float32(1e-35))  # LightGBM reads anything up to this size as zero.
_BY_SET, _DEFAULT_LEFT = 1, 2  # These are bits of a node's decision type.
_NOTHING_IS_MISSING, _ZERO_IS_MISSING = 0, 1  # Its next two bits hold one of these.


def read_lightgbm(model: Any, sample: Any, probability: float | None) -> Ensemble:
    text = model.booster_.model_to_string().partition("end of trees")[0]  # It ends at the best iteration.
    header, *blocks = map(_fields, text.split("\nTree="))
    objective, *settings = header.get("objective", "custom").split()
    if objective not in ("binary", "multiclass") or callable(model.objective):
        raise NoProof(f"LGBMClassifier with the objective {objective} is not covered")
    if model.get_params().get("pred_early_stop"):
        raise NoProof("LGBMClassifier with pred_early_stop is not covered")
    outputs = int(header["num_tree_per_iteration"])
    if outputs == 2 and probability is not None:
        raise NoProof("a threshold on LGBMClassifier with the objective multiclass is not covered")
    weight = float(dict(setting.split(":") for setting in settings).get("sigmoid", 1))
    if "average_output" in header:
        weight /= len(blocks) // outputs
    trees = [_tree(block, weight, number % outputs, outputs) for number, block in enumerate(blocks)]
    base = log_odds_base(np.zeros(outputs), probability)
    categories = dict(zip(categorical_positions(sample), model.booster_.pandas_categorical or ()))
    whole_array = isinstance(sample, np.ndarray) and sample.dtype.kind in "iub"

    def is_left(values: Array, thresholds: Array) -> Array:
        values = as_single(values) if whole_array else values
        return np.where(np.abs(values) <= _ZERO, 0, values) <= thresholds

    return Ensemble(
        trees=trees,
        base=base,
        is_left=is_left,
        numbers=lambda batch: as_codes(batch, categories),
        probabilities=model.predict_proba,
        slack=boosting_slack(trees, base, DOUBLE, probability),
        blanks=(-_ZERO, float(np.nextafter(_ZERO, 1))),
    )


def _fields(block: str) -> dict[str, str]:
    return {name: value for name, _, value in (line.partition("=") for line in block.splitlines())}


def _tree(block: dict[str, str], weight: float, output: int, outputs: int) -> Tree:
    """The tree's splits are numbered first, and then its leaves."""
    if block.get("is_linear", "0") != "0":
        raise NoProof("LGBMClassifier with linear_tree is not covered")

    def listed(name: str, dtype: type = int) -> Array:
        return np.array(block.get(name, "").split(), dtype)

    leaves, thresholds, decisions = listed("leaf_value", float), listed("threshold", float), listed("decision_type")

    def padded(values: Array, fill: int = 0) -> Array:
        return np.concatenate([values, np.full(len(leaves), fill)])

    def children(name: str) -> Array:
        child = listed(name)
        return padded(np.where(child < 0, len(decisions) + ~child, child), fill=-1)

    by_set, missing = decisions & _BY_SET > 0, decisions >> 2 & 3
    empty_left = np.where(missing == _NOTHING_IS_MISSING, thresholds >= 0, decisions & _DEFAULT_LEFT > 0)
    bitsets = np.split(listed("cat_threshold"), listed("cat_boundaries")[1:-1])
    return Tree(
        left=children("left_child"),
        right=children("right_child"),
        feature=padded(listed("split_feature")),
        threshold=padded(thresholds),
        empty_left=padded(empty_left & ~by_set),
        has_blanks=padded((missing == _ZERO_IS_MISSING) & ~by_set),
        values=np.concatenate([np.zeros(len(decisions)), leaves * weight])[:, None],
        first_class=class_of(output, outputs),
        sets={int(node): (set_bits(bitsets[int(thresholds[node])]), True) for node in np.flatnonzero(by_set)},
    )
