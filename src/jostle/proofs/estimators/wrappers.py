"""Take pipelines and wrappers apart, into steps and the classifier that ends them."""

from dataclasses import dataclass, replace
from typing import Any

from jostle.proofs.claims import NoProof
from jostle.proofs.estimators.kinds import kind_of

_SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
_INCLUSIVE = 1e-12  # turns "at least" into "above"; well within every allowance for rounding


@dataclass(frozen=True)
class Parts:
    steps: list[Any]
    classifier: Any
    probability: float | None = None  # above which it says yes, if it does not go by the highest score


def unwrap(estimator: Any) -> Parts:
    kind = kind_of(estimator)
    if kind == "Pipeline":
        *steps, last = (step for _, step in estimator.steps)
        parts = unwrap(last)
        return replace(parts, steps=steps + parts.steps)
    if kind in _SEARCHES:
        return unwrap(estimator.best_estimator_)
    if kind == "FrozenEstimator":
        return unwrap(estimator.estimator)
    if kind == "FixedThresholdClassifier":
        return _with_threshold(estimator)
    return Parts([], estimator)


def _with_threshold(wrapper: Any) -> Parts:
    inner = getattr(wrapper, "estimator_", wrapper.estimator)
    if wrapper.response_method == "decision_function" or wrapper.pos_label not in (None, inner.classes_[-1]):
        raise NoProof("FixedThresholdClassifier is covered only on the probability of the second class")
    threshold = 0.5 if wrapper.threshold == "auto" else float(wrapper.threshold)
    return replace(unwrap(inner), probability=threshold - _INCLUSIVE)
