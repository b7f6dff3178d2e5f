"""Read scikit-learn's trees, forests and boosters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jostle.proofs.claims import NoProof
from jostle.proofs.estimators.ensemble import (
    DOUBLE,
    SINGLE,
    Ensemble,
    Tree,
    as_single,
    boosting_slack,
    class_of,
    log_odds_base,
    set_bits,
)
from jostle.proofs.estimators.features import as_numbers
from jostle.proofs.estimators.inputs import Array
from jostle.proofs.estimators.pipelines import kind_of

_SINGLE_TREES = ("DecisionTreeClassifier", "ExtraTreeClassifier")


def _is_left(values: Array, thresholds: Array) -> Array:
    return as_single(values) <= thresholds


def _tree(fitted: Any, values: Array, first_class: int = 0) -> Tree:
    return Tree(
        left=fitted.children_left,
        right=fitted.children_right,
        feature=fitted.feature,
        threshold=fitted.threshold,
        empty_left=fitted.missing_go_to_left,
        has_blanks=np.zeros(fitted.node_count, bool),
        values=values * (fitted.children_left < 0)[:, None],
        first_class=first_class,
    )


def _shares(fitted: Any) -> Array:
    values = fitted.value[:, 0]
    totals = values.sum(1, keepdims=True)
    # Before version 1.4 they are counts.
    return np.asarray(values if np.allclose(totals, 1) else values / np.where(totals > 0, totals, 1))


def _read_tree(model: Any, sample: Any, probability: float | None) -> Ensemble:
    """Each leaf holds its decision, which leaves no ties and nothing to round."""
    shares = _shares(model.tree_)
    decisions = shares.argmax(1) if probability is None else (shares[:, 1] > probability).astype(int)
    if probability is not None and (decisions != (as_single(shares[:, 1]) > float(np.float32(probability)))).any():
        raise NoProof("a leaf's probability is within rounding of the threshold")
    classes = shares.shape[1]
    tree = _tree(model.tree_, (decisions[:, None] == np.arange(classes)).astype(float))
    return Ensemble(trees=[tree], base=np.zeros(classes), is_left=_is_left, numbers=as_numbers, slack=0.0)


def _read_forest(model: Any, sample: Any, probability: float | None) -> Ensemble:
    """Scores are sums of votes."""
    if any(kind_of(member) not in _SINGLE_TREES for member in model.estimators_):
        raise NoProof(f"{kind_of(model)} holds something other than scikit-learn's trees")
    count = len(model.estimators_)
    base, counted = np.zeros(len(model.classes_)), np.ones(len(model.classes_))
    slack, exact = 4 * DOUBLE * count**2, True
    if probability is not None:
        half_votes = round(2 * count * probability) / 2
        exact = half_votes / count == probability
        base[1] = -half_votes if exact else -count * probability
        counted[0] = 0
        slack += 2 * SINGLE * count
    trees = [_tree(member.tree_, _shares(member.tree_) * counted) for member in model.estimators_]
    return Ensemble(trees=trees, base=base, is_left=_is_left, numbers=as_numbers, slack=slack, exact=exact)


def _read_boosting(model: Any, sample: Any, probability: float | None) -> Ensemble:
    if model.init not in (None, "zero"):
        raise NoProof(f"GradientBoostingClassifier with init={type(model.init).__name__} is not covered")
    to_log_odds = 2 if model.loss == "exponential" else 1
    rate, outputs = model.learning_rate * to_log_odds, model.estimators_.shape[1]
    trees = [
        _tree(member.tree_, member.tree_.value[:, 0] * rate, class_of(output, outputs))
        for (_, output), member in np.ndenumerate(model.estimators_)
    ]
    offsets = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    base = log_odds_base(offsets * to_log_odds, probability)
    slack = boosting_slack(trees, base, DOUBLE, probability)
    return Ensemble(trees=trees, base=base, is_left=_is_left, numbers=as_numbers, slack=slack)


def _read_histogram_boosting(model: Any, sample: Any, probability: float | None) -> Ensemble:
    if model.loss != "log_loss":
        raise NoProof("HistGradientBoostingClassifier with a loss of its own is not covered")
    trees = [
        _histogram_tree(predictor, output, len(predictors))
        for predictors in model._predictors
        for output, predictor in enumerate(predictors)
    ]
    encoder = getattr(model, "_preprocessor", None)
    if encoder is None and any(tree.sets for tree in trees):
        raise NoProof("categories in HistGradientBoostingClassifier need a newer scikit-learn")
    order = None
    if encoder is not None:
        order = np.array(
            [at for name, _, _ in encoder.transformers_ for at in encoder._transformer_to_input_indices[name]]
        )
    base = log_odds_base(np.ravel(model._baseline_prediction), probability)
    return Ensemble(
        trees=trees,
        base=base,
        is_left=np.less_equal,
        numbers=lambda batch: as_numbers(batch if encoder is None else encoder.transform(batch)),
        slack=boosting_slack(trees, base, DOUBLE, probability),
        order=order,
    )


def _histogram_tree(predictor: Any, output: int, outputs: int) -> Tree:
    nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
    is_leaf = nodes["is_leaf"].astype(bool)
    by_set = np.flatnonzero(nodes["is_categorical"].astype(bool) & ~is_leaf)
    return Tree(
        left=np.where(is_leaf, -1, nodes["left"].astype(int)),
        right=nodes["right"].astype(int),
        feature=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        empty_left=nodes["missing_go_to_left"],
        has_blanks=np.zeros(len(nodes), bool),
        values=(nodes["value"] * is_leaf)[:, None],
        first_class=class_of(output, outputs),
        sets={int(node): (set_bits(bitsets[nodes["bitset_idx"][node]]), True) for node in by_set},
    )


SKLEARN_READERS: dict[str, Callable[[Any, Any, float | None], Ensemble]] = {
    **dict.fromkeys(_SINGLE_TREES, _read_tree),
    "RandomForestClassifier": _read_forest,
    "ExtraTreesClassifier": _read_forest,
    "GradientBoostingClassifier": _read_boosting,
    "HistGradientBoostingClassifier": _read_histogram_boosting,
}
