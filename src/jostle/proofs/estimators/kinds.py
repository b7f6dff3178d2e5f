"""Tell a library's own class from a subclass or a namesake, either of which may answer otherwise."""

from typing import Any

from jostle.models.adapters.estimators.boosters import Booster

_LIBRARIES = ("sklearn", "xgboost", "lightgbm")
_ANSWERING = {"predict", "predict_proba", "decision_function", "transform"}


def kind_of(step: Any) -> str:
    """The name of its class, or nothing if it is not the library's as shipped."""
    if isinstance(step, Booster):
        return step.stands_for
    is_own = type(step).__module__.partition(".")[0] in _LIBRARIES
    return type(step).__name__ if is_own and not _ANSWERING & set(vars(step)) else ""
