"""Take a pipeline apart, and follow the columns through its steps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jostle.models.adapters.estimators.boosters import Booster
from jostle.proofs.claims import NoProof

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_SELECTORS = (
    *("SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe", "GenericUnivariateSelect"),
    *("VarianceThreshold", "SelectFromModel", "RFE", "RFECV", "SequentialFeatureSelector"),
)
_SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
_INCLUSIVE = 1e-12  # This turns "at least" into "above", and is well within every allowance for rounding.
_LIBRARIES = ("sklearn", "xgboost", "lightgbm")
_ANSWERING = {"predict", "predict_proba", "decision_function", "transform"}


def kind_of(step: Any) -> str:
    """Return the name of the step's class, or "" for a subclass, a namesake or a patched step, which may differ."""
    if isinstance(step, Booster):
        return step.stands_for
    is_own = type(step).__module__.partition(".")[0] in _LIBRARIES
    return type(step).__name__ if is_own and not _ANSWERING & set(vars(step)) else ""


@dataclass(frozen=True)
class PipelineParts:
    steps: list[Any]
    classifier: Any
    probability: float | None = None  # If this is set, the estimator says yes above it.


def unwrap(estimator: Any) -> PipelineParts:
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
    return PipelineParts([], estimator)


def _with_threshold(wrapper: Any) -> PipelineParts:
    inner = getattr(wrapper, "estimator_", wrapper.estimator)
    if wrapper.response_method == "decision_function" or wrapper.pos_label not in (None, inner.classes_[-1]):
        raise NoProof("FixedThresholdClassifier is covered only on the probability of the second class")
    threshold = 0.5 if wrapper.threshold == "auto" else float(wrapper.threshold)
    return replace(unwrap(inner), probability=threshold - _INCLUSIVE)


@dataclass(frozen=True)
class FeatureSource:
    """Each feature rises with one column of numbers, or depends on one column of categories."""

    column: int
    name: str
    is_category: bool
    slope: float  # This holds for a number that is not empty.
    shifted: float = 0.0  # This sums the sizes of all that was added on the way, which bounds the rounding.
    scalings: int = 0
    clipped: bool = False


def follow(step: Any, origins: list[FeatureSource]) -> list[FeatureSource]:
    if step is None or isinstance(step, str):
        return [] if step == "drop" else origins
    kind = kind_of(step)
    if kind == "Pipeline":
        for _, inner in step.steps:
            origins = follow(inner, origins)
        return origins
    if kind == "FrozenEstimator":
        return follow(step.estimator, origins)
    if kind == "FunctionTransformer" and step.func is None:  # A ColumnTransformer passes columns through so.
        return origins
    if kind == "ColumnTransformer":
        return _by_column(step, origins)
    if kind in _SELECTORS:
        return [origins[position] for position in step.get_support(indices=True)]
    if kind in _SCALERS:
        return _scaled(step, origins)
    if kind == "SimpleImputer":
        return _imputed(step, origins)
    if kind in ("OneHotEncoder", "OrdinalEncoder"):
        return _encoded(step, origins)
    raise NoProof(f"the pipeline step {type(step).__name__} is not covered")


def _by_column(step: Any, origins: list[FeatureSource]) -> list[FeatureSource]:
    if step.transformer_weights:
        raise NoProof("a ColumnTransformer with transformer_weights is not covered")
    outputs = []
    for name, transformer, _ in step.transformers_:
        if taken := [origins[position] for position in step._transformer_to_input_indices[name]]:
            outputs += follow(transformer, taken)
    return outputs


def _scaled(step: Any, origins: list[FeatureSource]) -> list[FeatureSource]:
    kind, width = kind_of(step), len(origins)
    scales = np.ones(width) if step.scale_ is None else np.asarray(step.scale_, float)
    if (scales <= 0).any():
        raise NoProof(f"{kind} has a scale that is not above 0")
    if kind == "MinMaxScaler":
        factors, shifts = scales, step.min_
    else:
        centres = getattr(step, "mean_", getattr(step, "center_", None))
        factors, shifts = 1 / scales, np.zeros(width) if centres is None else centres / scales
    return [
        replace(
            origin,
            slope=origin.slope * factor,
            shifted=origin.shifted * factor + abs(shift),
            scalings=origin.scalings + 1,
            clipped=origin.clipped or getattr(step, "clip", False),
        )
        for origin, factor, shift in zip(origins, factors, shifts)
    ]


def _imputed(step: Any, origins: list[FeatureSource]) -> list[FeatureSource]:
    marker = step.missing_values
    if isinstance(marker, int | float | np.number) and not np.isnan(marker):
        _require_categories(origins, f"SimpleImputer with missing_values={marker}")
    flagged = step.indicator_.features_ if step.indicator_ else []
    names = getattr(step, "feature_names_in_", [f"x{position}" for position in range(len(origins))])
    kept = set(step.get_feature_names_out()[: -len(flagged) or None])
    flags = [replace(origins[position], slope=0.0, shifted=0.0) for position in flagged]
    return [origin for origin, name in zip(origins, names) if name in kept] + flags


def _encoded(step: Any, origins: list[FeatureSource]) -> list[FeatureSource]:
    _require_categories(origins, kind_of(step))
    if kind_of(step) == "OrdinalEncoder":
        return origins
    return [origin for origin, width in zip(origins, step._n_features_outs) for _ in range(width)]


def _require_categories(origins: list[FeatureSource], step: str) -> None:
    for origin in origins:
        if not origin.is_category:
            raise NoProof(f"{step} takes column {origin.name}, which is searched as a number and not as categories")
