"""Follow columns through pipeline steps. Each feature rises with one number, or depends on one category."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jostle.proofs.claims import NoProof
from jostle.proofs.estimators.kinds import kind_of

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_SELECTORS = (
    *("SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe", "GenericUnivariateSelect"),
    *("VarianceThreshold", "SelectFromModel", "RFE", "RFECV", "SequentialFeatureSelector"),
)


@dataclass(frozen=True)
class Origin:
    """Where a feature comes from."""

    column: int
    name: str
    is_category: bool
    slope: float  # for a number that is not empty
    shifted: float = 0.0  # the sizes of all that was added on the way, which bound the rounding
    scalings: int = 0
    clipped: bool = False


def follow(step: Any, origins: list[Origin]) -> list[Origin]:
    if step is None or isinstance(step, str):
        return [] if step == "drop" else origins
    kind = kind_of(step)
    if kind == "Pipeline":
        for _, inner in step.steps:
            origins = follow(inner, origins)
        return origins
    if kind == "FrozenEstimator":
        return follow(step.estimator, origins)
    if kind == "FunctionTransformer" and step.func is None:  # how a ColumnTransformer passes columns through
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


def _by_column(step: Any, origins: list[Origin]) -> list[Origin]:
    if step.transformer_weights:
        raise NoProof("a ColumnTransformer with transformer_weights is not covered")
    outputs = []
    for name, transformer, _ in step.transformers_:
        if taken := [origins[position] for position in step._transformer_to_input_indices[name]]:
            outputs += follow(transformer, taken)
    return outputs


def _scaled(step: Any, origins: list[Origin]) -> list[Origin]:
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


def _imputed(step: Any, origins: list[Origin]) -> list[Origin]:
    marker = step.missing_values
    if isinstance(marker, int | float | np.number) and not np.isnan(marker):
        _require_categories(origins, f"SimpleImputer with missing_values={marker}")
    flagged = step.indicator_.features_ if step.indicator_ else []
    names = getattr(step, "feature_names_in_", [f"x{position}" for position in range(len(origins))])
    kept = set(step.get_feature_names_out()[: -len(flagged) or None])
    flags = [replace(origins[position], slope=0.0, shifted=0.0) for position in flagged]
    return [origin for origin, name in zip(origins, names) if name in kept] + flags


def _encoded(step: Any, origins: list[Origin]) -> list[Origin]:
    _require_categories(origins, kind_of(step))
    if kind_of(step) == "OrdinalEncoder":
        return origins
    return [origin for origin, width in zip(origins, step._n_features_outs) for _ in range(width)]


def _require_categories(origins: list[Origin], step: str) -> None:
    for origin in origins:
        if not origin.is_category:
            raise NoProof(f"{step} takes column {origin.name}, which is searched as a number and not as categories")
