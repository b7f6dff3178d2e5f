"""Give XGBoost's and LightGBM's own boosters the interface of their scikit-learn classifiers."""

import codecs
import copy
import json
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from jostle.errors import InputError
from jostle.extras import require
from jostle.models.adapters.estimators.booster_columns import lightgbm_header
from jostle.models.adapters.estimators.parts import is_bare_booster

_XGBOOST_OBJECTIVES = (
    "binary:logistic",
    "reg:logistic",
    "binary:logitraw",
    "binary:hinge",
    "multi:softprob",
    "multi:softmax",
)
_LIGHTGBM_OBJECTIVES = ("binary", "cross_entropy", "multiclass", "multiclassova")
RAW_XGBOOST_NOTE = (
    "With binary:logitraw, XGBClassifier says yes above a logit of 0.5, and not above 0. Its decision was the judge."
)


class Booster(ABC):
    """A booster knows its classes by position alone."""

    stands_for: ClassVar[str]
    note = ""  # The report shows this.

    def __init__(self, objective: str, classes: int, names: list[str] | None, width: int) -> None:
        self.objective, self.n_features_in_ = objective, width
        self.classes_: Any = np.arange(max(2, classes))
        self.feature_names_in_ = names or []

    def with_classes(self, names: tuple[str, ...]) -> "Booster":
        if len(names) != len(self.classes_):
            raise InputError(f"There are {len(names)} class names, and the model has {len(self.classes_)} classes.")
        named = copy.copy(self)
        named.classes_ = np.array(names)
        return named

    @abstractmethod
    def _probabilities(self, batch: Any) -> Any:
        """Return the probability of each class, or of the second of two."""

    def predict_proba(self, batch: Any) -> Any:
        found = self._probabilities(batch)
        return found if found.ndim == 2 else np.column_stack([1 - found, found])

    def predict(self, batch: Any) -> Any:
        return self.classes_[self.predict_proba(batch).argmax(1)]


class XGBoostBooster(Booster):
    stands_for, missing = "XGBClassifier", np.nan

    def __init__(self, booster: Any) -> None:
        learner = json.loads(booster.save_config())["learner"]
        objective, sizes = _xgboost_objective(booster), learner["learner_model_param"]
        if int(sizes.get("num_target", 1)) > 1:
            raise InputError("This XGBoost model has several targets. Load it into an XGBClassifier, and pass that.")
        super().__init__(objective, int(sizes["num_class"]), booster.feature_names, booster.num_features())
        self._linear = learner["gradient_booster"]["name"] == "gblinear"
        self._booster, rounds = booster.copy(), booster.num_boosted_rounds()
        self._booster.set_attr(best_iteration=None)
        self._rounds = (0, 0)  # This range means all the rounds.
        is_from_classifier = booster.attr("scikit_learn") is not None
        self._cuts_logits_at_half = is_from_classifier and objective == "binary:logitraw"
        notes = [RAW_XGBOOST_NOTE] if self._cuts_logits_at_half else []
        # After early stopping, XGBClassifier predicts with the best round, and a Booster with the last.
        best = int(booster.attr("best_iteration") or rounds - 1) + 1
        if best < rounds and not self._linear:
            if is_from_classifier:
                # A slice of the booster would lose its categories. Provers read the rounds from the attribute.
                self._rounds = (0, best)
                self._booster.set_attr(best_iteration=str(best - 1))
                notes.append(f"As in XGBClassifier, only the best {best} of the {rounds} rounds were used.")
            else:
                notes.append(f"As in Booster.predict, all {rounds} rounds were used, though the best was round {best}.")
        self.note = " ".join(notes)

    def get_booster(self) -> Any:
        return self._booster

    def predict(self, batch: Any) -> Any:
        if self._cuts_logits_at_half:
            return self.classes_[(self._output(batch, raw=True) > 0.5).astype(int)]
        return super().predict(batch)

    def _probabilities(self, batch: Any) -> Any:
        raw = self.objective in ("multi:softmax", "binary:logitraw")
        found = self._output(batch, raw)
        if not raw:
            return found
        special = require("scipy.special", "tables")
        return special.softmax(found, axis=1) if found.ndim == 2 else special.expit(found)

    def _output(self, batch: Any, raw: bool) -> Any:
        if self._linear:
            return self._booster.predict(require("xgboost", "xgboost").DMatrix(batch), output_margin=raw)
        kind = "margin" if raw else "value"
        return self._booster.inplace_predict(batch, iteration_range=self._rounds, predict_type=kind)


class LightGBMBooster(Booster):
    stands_for = "LGBMClassifier"

    def __init__(self, booster: Any) -> None:
        objective = _lightgbm_objective(booster)
        super().__init__(objective, booster.num_model_per_iteration(), booster.feature_name(), booster.num_feature())
        self.booster_ = booster

    def get_params(self) -> dict[str, Any]:
        """Return no parameters, since a booster has none that would change a prediction."""
        return {}

    def _probabilities(self, batch: Any) -> Any:
        return self.booster_.predict(batch)


def as_classifier(model: Any) -> Any:
    """Wrap a bare XGBoost or LightGBM `Booster`. Return any other model as it is."""
    if not is_bare_booster(model):
        return model
    return LightGBMBooster(model) if hasattr(model, "pandas_categorical") else XGBoostBooster(model)


def library_objective(classifier: Any) -> str | None:
    """Return the objective of an XGBClassifier or an LGBMClassifier, and refuse one that does not classify."""
    if isinstance(classifier, Booster):
        return None
    if hasattr(classifier, "get_booster"):
        return _xgboost_objective(classifier.get_booster())
    if is_bare_booster(booster := getattr(classifier, "booster_", None)):
        return _lightgbm_objective(booster)
    return None


def _xgboost_objective(booster: Any) -> str:
    objective = str(json.loads(booster.save_config())["learner"]["objective"]["name"])
    _require_classifier("XGBoost", objective, _XGBOOST_OBJECTIVES)
    return objective


def _lightgbm_objective(booster: Any) -> str:
    objective, *_ = lightgbm_header(booster, "objective") or ["custom"]
    _require_classifier("LightGBM", objective, _LIGHTGBM_OBJECTIVES)
    return objective


def load_xgboost(path: Path) -> Booster:
    xgboost = require("xgboost", "xgboost")
    try:
        booster = xgboost.Booster(model_file=bytearray(path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()))
    except ValueError as error:
        raise _damaged(path, "XGBoost") from error
    return XGBoostBooster(booster)


def load_lightgbm(path: Path) -> Booster:
    lightgbm = require("lightgbm", "lightgbm")
    try:
        text = path.read_text("utf-8-sig").strip()
        if "\nend of trees" not in text or ("\nparameters:" in text and "\nend of parameters" not in text):
            raise _damaged(path, "LightGBM")
        # With the trees' sizes it reads them in threads, where a size that no longer holds ends the process.
        booster = lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1) + "\n")
    except (ValueError, lightgbm.basic.LightGBMError) as error:
        raise _damaged(path, "LightGBM") from error
    return LightGBMBooster(booster)


def _damaged(path: Path, library: str) -> InputError:
    return InputError(f"{path} is cut short, changed, or from a later {library}. Write it again with save_model.")


def _require_classifier(library: str, objective: str, known: tuple[str, ...]) -> None:
    if objective not in known:
        raise InputError(
            f"This {library} model has the objective {objective}, so its output is no class probability. If it does "
            "classify, call it in a function that returns logits or probabilities: file.py:name."
        )
