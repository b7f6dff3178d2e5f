"""Find what a fitted estimator shows of its columns: its encoders' categories, and where it takes numbers or text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jostle.models.adapters.estimators.booster_columns import catboost_columns, lightgbm_columns, xgboost_columns
from jostle.models.adapters.estimators.parts import (
    column_count,
    column_names,
    is_bare_booster,
    members,
    pipeline_steps,
    wrapped,
)
from jostle.models.card import HiddenCategories, KnownColumn

_TAKE_ANYTHING = ("DummyClassifier", "MissingIndicator")
_UNREADABLE = ("FunctionTransformer", "DictVectorizer", "FeatureHasher")
_MAKE_CATEGORIES = ("KBinsDiscretizer", "Binarizer", "RandomTreesEmbedding", "MissingIndicator")


@dataclass(frozen=True)
class _Unreadable:
    """This value came out of code whose effect cannot be read, such as a transformer of the user's own."""

    sources: frozenset[int]  # These of the model's columns went in.
    same_place: int | None = None  # This column stood in the value's place, if as many came out as went in.


# An origin says which of the model's columns a value is. None is a category or an indicator that a known step made.
_Origin = int | _Unreadable | None


@dataclass(frozen=True)
class _Uncounted:
    """This output is from a step that does not say how many values it gives. The next step says how many it takes."""

    each: _Unreadable | None = None
    before: tuple[_Origin, ...] = ()

    def counted(self, width: int) -> list[_Origin]:
        if self.each is None or width != len(self.before):
            return [self.each] * width
        places = [origin.same_place if isinstance(origin, _Unreadable) else origin for origin in self.before]
        return [replace(self.each, same_place=place) for place in places]


_Values = list[_Origin] | _Uncounted


def known_columns(estimator: Any, width: int) -> tuple[KnownColumn, ...]:
    walk = _Walk(width)
    walk.follow(estimator, list(range(width)))
    return tuple(walk.known)


def known_of_any_column(estimator: Any) -> KnownColumn:
    """Return what holds for every column of an estimator that does not say which columns it takes."""
    walk = _Walk(1)
    walk.follow(estimator, _Uncounted(_Unreadable(frozenset([0]))))
    return replace(walk.known[0], hidden_by=walk.known[0].hidden_by or type(estimator).__name__)


class _Walk:
    """A walk follows each column through the steps, and gathers what they show of it."""

    def __init__(self, width: int) -> None:
        self.known = [KnownColumn()] * width
        self._opened = set[int]()  # An unreadable step's attributes may lead back to it, so its id is kept.

    def follow(self, step: Any, values: _Values) -> _Values:
        """Return where the step's output comes from."""
        if isinstance(step, str) or step is None:
            return [] if step == "drop" else values
        if (inner := wrapped(step)) is not None:
            return self.follow(inner, values)
        if hasattr(step, "steps"):
            for inner in pipeline_steps(step):
                values = self.follow(inner, values)
            return values
        if type(step).__name__ == "FunctionTransformer" and step.func is None:
            return values
        origins = _as_taken_by(step, values)
        if hasattr(step, "transformers_"):
            return self._follow_by_column(step, origins)
        if hasattr(step, "statistics_") and hasattr(step, "strategy"):
            return self._follow_imputer(step, origins)
        if hasattr(step, "get_support"):
            return self._follow_selector(step, origins)
        if hasattr(step, "estimators_features_"):
            for member, positions in zip(step.estimators_, step.estimators_features_):
                self.follow(member, [origins[position] for position in positions])
            return _Uncounted()
        if inside := members(step):
            return self._follow_ensemble(step, inside, origins)
        if (shown := _shown_by(step, len(origins))) is None:
            return self._follow_unreadable(step, origins)
        for origin, known, name in zip(origins, shown, column_names(step) or [None] * len(origins)):
            self._learn(origin, known, name)
        if type(step).__name__.endswith(("Scaler", "Imputer")):
            return [_changed_in_place(origin) for origin in origins]
        if type(step).__name__ in _MAKE_CATEGORIES:
            return _Uncounted()
        # Arithmetic, such as a logarithm, keeps codes apart, so a later step may still take them as categories.
        return _mixed([origin for origin, known in zip(origins, shown) if known.holds == "numbers"])

    def _follow_by_column(self, step: Any, origins: list[_Origin]) -> _Values:
        outputs: list[_Origin] = [None] * max(span.stop for span in step.output_indices_.values())
        for name, transformer, _ in step.transformers_:
            if positions := step._transformer_to_input_indices[name]:
                given = self.follow(transformer, [origins[position] for position in positions])
                span = step.output_indices_[name]
                outputs[span] = _counted(given, span.stop - span.start)
        return outputs

    def _follow_imputer(self, step: Any, origins: list[_Origin]) -> _Values:
        for origin in origins:
            if step.strategy in ("mean", "median"):
                self._learn(origin, KnownColumn("numbers"))
            elif step.missing_values is None:
                self._learn(origin, KnownColumn(categories=(None,)))
        keeps_all = getattr(step, "keep_empty_features", False)
        kept = [origin for origin, fill in zip(origins, step.statistics_) if keeps_all or fill == fill]
        return kept + [None] * (len(step.indicator_.features_) if step.indicator_ else 0)

    def _follow_selector(self, step: Any, origins: list[_Origin]) -> _Values:
        kept = [origins[position] for position in step.get_support(indices=True)]
        if hasattr(step, "predict"):  # Recursive feature elimination is also a classifier.
            self.follow(step.estimator_, kept)
        for origin in origins:
            self._learn(origin, KnownColumn("numbers"))
        return kept

    def _follow_ensemble(self, step: Any, inside: list[Any], origins: list[_Origin]) -> _Values:
        if type(step).__module__ == "sklearn.ensemble._forest":
            inside = inside[:1]  # Its trees all take numbers, and there may be thousands.
        outputs = [self.follow(member, origins) for member in inside]
        if getattr(step, "passthrough", False) and hasattr(step, "final_estimator_"):
            answers: list[_Origin] = [None] * (column_count(step.final_estimator_) - len(origins))
            self.follow(step.final_estimator_, answers + origins)
        return _mixed([origin for output in outputs for origin in _listed(output)])

    def _follow_unreadable(self, step: Any, origins: list[_Origin]) -> _Values:
        for source in _sources(origins):
            self._learn(source, KnownColumn(hidden_by=type(step).__name__))
        output = _mixed(origins)
        if id(step) not in self._opened:
            self._opened.add(id(step))
            for held in filter(_is_fitted_model, _held_by(step)):
                self.follow(held, output)
        return output

    def _learn(self, origin: _Origin, more: KnownColumn, name: str | None = None) -> None:
        if isinstance(origin, int):
            self.known[origin] = self.known[origin].joined(more)
        elif origin is not None and (categories := tuple(more.present) or more.codes):
            for source in origin.sources:
                hidden = HiddenCategories(categories, name, same_place=source == origin.same_place)
                self._learn(source, KnownColumn(hidden=(hidden,), hidden_by="the pipeline"))


def _held_by(step: Any) -> Iterator[Any]:
    """Yield the step's attributes, and the items of those that are lists or dicts."""
    for value in getattr(step, "__dict__", {}).values():
        if isinstance(value, dict):
            yield from value.values()
        elif isinstance(value, list | tuple):
            yield from value
        else:
            yield value


def _is_fitted_model(value: Any) -> bool:
    """Return whether an attribute of an unreadable step is an encoder or a model, which may show its categories."""
    is_model = hasattr(value, "fit") and not isinstance(value, type)
    return is_bare_booster(value) or (is_model and column_count(value) > 0)


def _changed_in_place(origin: _Origin) -> _Origin:
    """A code is still a code after it was scaled or its gaps were filled, should a later step take it as one."""
    return _Unreadable(frozenset([origin]), same_place=origin) if isinstance(origin, int) else origin


def _as_taken_by(step: Any, values: _Values) -> list[_Origin]:
    width = column_count(step)
    return _counted(values, width) if width else _listed(values)


def _listed(values: _Values) -> list[_Origin]:
    return (values.counted(len(values.before)) or [values.each]) if isinstance(values, _Uncounted) else values


def _counted(values: _Values, width: int) -> list[_Origin]:
    if isinstance(values, _Uncounted):
        return values.counted(width)
    return values if len(values) == width else _mixed(values).counted(width)


def _mixed(origins: list[_Origin]) -> _Uncounted:
    sources = _sources(origins)
    return _Uncounted(_Unreadable(sources), tuple(origins)) if sources else _Uncounted()


def _sources(origins: list[_Origin]) -> frozenset[int]:
    unchanged = frozenset(origin for origin in origins if isinstance(origin, int))
    return unchanged.union(*{origin.sources for origin in origins if isinstance(origin, _Unreadable)})


def _shown_by(step: Any, width: int) -> Sequence[KnownColumn] | None:
    """Return what the step shows of each value that it takes, or None if its code cannot be read."""
    if hasattr(step, "categories_") and hasattr(step, "n_features_in_"):
        strict = getattr(step, "handle_unknown", None) == "error"
        return [_encoded(categories, strict) for categories in step.categories_]
    if hasattr(step, "build_analyzer"):
        return [KnownColumn("text")]
    if is_bare_booster(step):
        return lightgbm_columns(step) if hasattr(step, "pandas_categorical") else xgboost_columns(step)
    if hasattr(step, "get_booster"):
        return xgboost_columns(step.get_booster())
    if hasattr(step, "booster_") and hasattr(step.booster_, "pandas_categorical"):
        return lightgbm_columns(step.booster_)
    if hasattr(step, "get_cat_feature_indices"):
        return catboost_columns(step, width)
    if getattr(step, "is_categorical_", None) is not None:
        return _shown_by_histogram_boosting(step)
    if hasattr(step, "category_count_"):  # This is CategoricalNB.
        met = [np.flatnonzero(counts.sum(0)) for counts in step.category_count_]
        return [KnownColumn("numbers", codes=tuple(codes.tolist())) for codes in met]
    if type(step).__name__ in _TAKE_ANYTHING:
        return [KnownColumn()] * width
    is_arithmetic = isinstance(getattr(step, "func", None), np.ufunc)
    is_readable = type(step).__module__.startswith("sklearn.") and type(step).__name__ not in _UNREADABLE
    return [KnownColumn("numbers")] * width if is_arithmetic or is_readable else None


def _shown_by_histogram_boosting(step: Any) -> list[KnownColumn]:
    known = [KnownColumn("numbers")] * len(step.is_categorical_)
    for number, position in enumerate(np.flatnonzero(step.is_categorical_)):
        if hasattr(step, "_preprocessor"):
            encoder = step._preprocessor.named_transformers_["encoder"]
            known[position] = _encoded(encoder.categories_[number], strict=False)
        else:  # Before scikit-learn 1.4, it kept a column's codes in the place of its bins.
            known[position] = KnownColumn("numbers", codes=tuple(map(int, step._bin_mapper.bin_thresholds_[position])))
    return known


def _encoded(categories: Any, strict: bool) -> KnownColumn:
    values = tuple(value.item() if isinstance(value, np.generic) else value for value in categories)
    values = tuple(value if isinstance(value, str | int | float) else None for value in values)
    return KnownColumn("categories", values, "object" if categories.dtype == object else None, refuses_unknown=strict)
