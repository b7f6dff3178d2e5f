"""Call scikit-learn's estimators and pipelines, and anything else with their interface."""

from pathlib import Path
from typing import Any

import numpy as np

from jostle.errors import InputError
from jostle.extras import require
from jostle.models.adapters.estimators.boosters import RAW_XGBOOST_NOTE, Booster, as_classifier, library_objective
from jostle.models.adapters.estimators.fitted_columns import known_columns, known_of_any_column
from jostle.models.adapters.estimators.parts import (
    column_count,
    column_names,
    final_classifier,
    takes_documents,
    was_fitted_on_a_frame,
)
from jostle.models.adapters.estimators.skops_files import load_skops
from jostle.models.card import Card
from jostle.models.replies.labels import Decided, one_hot, scores_each_class


def is_estimator(model: Any) -> bool:
    return not callable(model) and hasattr(model, "predict")


class Estimator:
    def __init__(self, estimator: Any, name: str = "") -> None:
        estimator = as_classifier(estimator)
        values = getattr(estimator, "classes_", None)
        is_fitted = values is not None and len(values) > 0
        several = is_fitted and np.ndim(estimator.classes_[0]) > 0
        if not is_fitted or (several and any(list(one) != [0, 1] for one in estimator.classes_)):
            raise InputError(
                f"{type(estimator).__name__} is not a fitted classifier with one output, or with tags of 0 and 1. Fit "
                "it first, or call it in a function that returns class scores."
            )
        self._estimator, classes = estimator, () if several else tuple(np.asarray(estimator.classes_).tolist())
        self._method = next((name for name in ("predict_proba", "decision_function") if hasattr(estimator, name)), None)
        self._documents = takes_documents(estimator)
        objective = library_objective(final_classifier(estimator))
        self._has_raw_logits = objective == "binary:logitraw"
        self._may_answer_one_hot = objective == "multi:softprob"
        width = 1 if self._documents else column_count(estimator)
        self.card = Card(
            name=name or type(estimator).__name__,
            arrays=True,
            output="probabilities" if self._method == "predict_proba" else "logits",
            batch_size=4096,
            shape=(width,) if width else None,
            columns=column_names(estimator),
            known=known_columns(estimator, width) if width else (),
            any_column=None if width else known_of_any_column(estimator),
            takes_frames=not width and was_fitted_on_a_frame(estimator),
            classes=classes,
            note=self._note(),
        )

    def _note(self) -> str:
        if isinstance(self._estimator, Booster):
            return self._estimator.note
        return RAW_XGBOOST_NOTE if self._has_raw_logits else ""

    @property
    def fitted(self) -> Any:
        return self._estimator

    def prepared(self, batch: Any) -> Any:
        """Return the batch in the form that the estimator takes."""
        if self._documents:
            return batch[:, 0]
        # A booster that was fitted on pandas categoricals takes their codes in an array, but not in a data frame.
        takes_codes = any(known.dtype == "category" and known.categories for known in self.card.known)
        if self.card.columns and isinstance(batch, np.ndarray) and not takes_codes:
            return require("pandas", "tables").DataFrame(batch, columns=self.card.columns)
        return batch

    def __call__(self, batch: Any) -> Any:
        batch = self.prepared(batch)
        labels = np.asarray(self._estimator.predict(batch)).reshape(len(batch), -1)
        if labels.shape[1] > 1 and self._may_answer_one_hot:  # XGBClassifier does this with two classes.
            labels = np.array(self.card.classes)[labels.argmax(1), None]
        if labels.shape[1] > 1:
            return self._decided_tags(batch, labels)
        labels = labels[:, 0]
        if self._method is not None:
            scores = np.asarray(self._scores(batch))
            if scores_each_class(scores, self.card.classes):
                return Decided(scores, labels)
        return Decided(one_hot(labels, self.card.classes), labels)

    def _scores(self, batch: Any, tags: bool = False) -> Any:
        assert self._method is not None
        scores = getattr(self._estimator, self._method)(batch)
        if not self._has_raw_logits:
            return scores
        # For one output, predict_proba puts a meaningless 1 minus the logit before the logit.
        yes = require("scipy.special", "tables").expit(scores if tags else scores[:, 1])
        return yes if tags else np.column_stack([1 - yes, yes])

    def _decided_tags(self, batch: Any, tags: Any) -> Decided:
        if self._method is None:
            return Decided(2.0 * tags - 1, tags)
        scores = self._scores(batch, tags=True)
        return Decided(np.column_stack([one[:, -1] for one in scores]) if isinstance(scores, list) else scores, tags)


def load_estimator(path: Path) -> Any:
    """Load a saved estimator. A joblib or pickle file runs code as it loads, so the user must have named it."""
    return load_skops(path) if path.suffix.lower() == ".skops" else require("joblib", "tables").load(path)
