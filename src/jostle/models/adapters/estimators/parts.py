"""Look inside scikit-learn's pipelines, wrappers and ensembles."""

from typing import Any

_NAME_ATTRIBUTES = ("feature_names_in_", "feature_names_", "feature_name_")
_THRESHOLD_WRAPPERS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


def is_bare_booster(model: Any) -> bool:
    """Return whether it is XGBoost's or LightGBM's own `Booster`, which lacks scikit-learn's interface."""
    return type(model).__name__ == "Booster" and type(model).__module__.startswith(("xgboost.", "lightgbm."))


def pipeline_steps(pipeline: Any) -> list[Any]:
    """Return the steps that act on a query. Samplers, such as imbalanced-learn's, act only during fitting."""
    steps = [step for _, step in pipeline.steps if step is not None and not isinstance(step, str)]
    return [step for step in steps if hasattr(step, "transform") or not hasattr(step, "fit_resample")]


def wrapped(estimator: Any) -> Any:
    """Return the one estimator whose scores this wrapper hands on unchanged, or None if it is no such wrapper."""
    if type(estimator).__name__ == "FrozenEstimator":
        return estimator.estimator
    if type(estimator).__name__ in _THRESHOLD_WRAPPERS:
        # Around an estimator that was fitted already, the wrapper need not be fitted itself.
        return getattr(estimator, "estimator_", estimator.estimator)
    return getattr(estimator, "best_estimator_", None)


def final_classifier(estimator: Any) -> Any:
    """Return the estimator that works out the scores."""
    if (inner := wrapped(estimator)) is not None:
        return final_classifier(inner)
    return final_classifier(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def members(estimator: Any) -> list[Any]:
    """Return the fitted estimators inside a wrapper or an ensemble that each get its whole input as it is."""
    if (inner := wrapped(estimator)) is not None:
        return [inner]
    if hasattr(estimator, "estimators_features_") or hasattr(estimator, "support_"):
        return []
    if hasattr(estimator, "calibrated_classifiers_"):
        return [fold.estimator for fold in estimator.calibrated_classifiers_]
    if hasattr(estimator, "transformer_list"):
        return [transformer for _, transformer in estimator.transformer_list]
    if isinstance(ensemble := getattr(estimator, "estimators_", None), list | tuple):
        # The later links of a chain also get the answers of the earlier ones.
        return list(ensemble[:1] if hasattr(estimator, "order_") else ensemble)
    inner = getattr(estimator, "estimator_", None)
    return [inner] if hasattr(inner, "fit") else []


def _first_to_get_the_input(estimator: Any) -> list[Any]:
    is_pipeline = wrapped(estimator) is None and hasattr(estimator, "steps")
    return pipeline_steps(estimator)[:1] if is_pipeline else members(estimator)


def column_names(estimator: Any) -> tuple[str, ...]:
    """Return the names of the columns that it was fitted on, or none if they had none."""
    names = _stored_names(estimator)
    # For an array, LightGBM and CatBoost make names up.
    made_up = [tuple(f"{stem}{position}" for position in range(len(names))) for stem in ("Column_", "")]
    is_made_up = names == made_up[0] or (names == made_up[1] and not hasattr(estimator, "feature_names_in_"))
    return () if is_made_up else names


def _stored_names(estimator: Any) -> tuple[str, ...]:
    if is_bare_booster(estimator):
        return tuple(estimator.feature_name() if hasattr(estimator, "feature_name") else estimator.feature_names or ())
    for attribute in _NAME_ATTRIBUTES:
        names = getattr(estimator, attribute, None)
        if names is not None and len(names):
            return tuple(map(str, names))
    return next(filter(None, map(_stored_names, _first_to_get_the_input(estimator))), ())


def column_count(estimator: Any) -> int:
    """Return how many columns it takes, or 0 if it does not say. A CatBoost model from a file has only its names."""
    if is_bare_booster(estimator) and hasattr(estimator, "num_features"):
        return int(estimator.num_features())
    if width := int(getattr(estimator, "n_features_in_", None) or 0) or len(_stored_names(estimator)):
        return width
    return next(filter(None, map(column_count, _first_to_get_the_input(estimator))), 0)


def takes_documents(estimator: Any) -> bool:
    """Return whether its input is a flat list of texts."""
    return hasattr(estimator, "build_analyzer") or any(map(takes_documents, _first_to_get_the_input(estimator)))


def vocabulary_of(estimator: Any) -> list[str]:
    """Return the words that its vectorizers know, if they count words."""
    if getattr(estimator, "analyzer", None) == "word":
        return list(getattr(estimator, "vocabulary_", ()))
    inner = (
        pipeline_steps(estimator) if wrapped(estimator) is None and hasattr(estimator, "steps") else members(estimator)
    )
    return [word for part in inner for word in vocabulary_of(part)]


def was_fitted_on_a_frame(estimator: Any) -> bool:
    """Return whether any step saw names. A first step of the user's own may have kept none, and still need them."""
    inner = pipeline_steps(estimator) if hasattr(estimator, "steps") else members(estimator)
    return bool(column_names(estimator)) or any(map(was_fitted_on_a_frame, inner))
