"""Read the weights of scikit-learn's linear classifiers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jostle.proofs.claims import NoProof
from jostle.proofs.estimators.ensemble import log_odds_base, threshold_slack
from jostle.proofs.estimators.features import as_numbers
from jostle.proofs.estimators.inputs import Array
from jostle.proofs.estimators.pipelines import kind_of

_LOGISTIC = ("LogisticRegression", "LogisticRegressionCV", "LinearDiscriminantAnalysis")
LINEAR_KINDS = (*_LOGISTIC, "LinearSVC", "SGDClassifier", "RidgeClassifier", "RidgeClassifierCV", "Perceptron", "SVC")


@dataclass(frozen=True, kw_only=True)
class Linear:
    weights: Array  # It is shaped (classes, features).
    base: Array
    sizes: Array  # These sum the sizes of all that goes into each weight's effect, which bounds the rounding.
    terms: int  # The model's longest sum has so many terms.
    single_precision: bool
    slack: float  # Rounding may move the threshold by so much.


def read_linear(model: Any, probability: float | None) -> Linear:
    kind = kind_of(model)
    if kind == "SVC" and (model.kernel != "linear" or len(model.classes_) != 2):
        raise NoProof("SVC is covered only with a linear kernel and two classes")
    is_logistic = kind in _LOGISTIC or (kind == "SGDClassifier" and model.loss == "log_loss")
    if probability is not None and (not is_logistic or getattr(model, "multi_class", "") == "multinomial"):
        raise NoProof(f"a threshold on {kind} is not covered, since its probability is not the logistic of its score")
    weights = np.atleast_2d(as_numbers(model.coef_))
    sizes, terms = np.abs(weights), weights.shape[1]
    if kind == "SVC":  # It sums over the support vectors.
        sizes = np.abs(as_numbers(model.dual_coef_)) @ np.abs(as_numbers(model.support_vectors_))
        terms += model.support_vectors_.shape[0]
    zeros_above = 1 if len(weights) == 1 else 0  # A single score is that of the second class.
    padding = ((zeros_above, 0), (0, 0))
    return Linear(
        weights=np.pad(weights, padding),
        base=log_odds_base(np.broadcast_to(model.intercept_, len(weights)), probability),
        sizes=np.pad(sizes, padding),
        terms=terms,
        single_precision=model.coef_.dtype == np.float32,
        slack=threshold_slack(probability),
    )
