"""Find what the classifier sees, by running the real fitted steps."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jostle.proofs.claims import NoProof
from jostle.proofs.estimators.inputs import Array, Inputs
from jostle.proofs.estimators.pipelines import FeatureSource, follow

_VALUES_AT_ONCE = 2**22  # A block of probes holds so many values once its features are dense.


class PipelineFeatures:
    def __init__(self, inputs: Inputs, steps: list[Any]) -> None:
        self.inputs = inputs
        self._steps = [step for step in steps if step is not None and not isinstance(step, str)]
        self.origins = [
            FeatureSource(column, inputs.names[column], is_category=bool(inputs.categories[column]), slope=inputs.scale)
            for column in inputs.positions
        ]
        for step in self._steps:
            self.origins = follow(step, self.origins)
        self.columns = np.array([origin.column for origin in self.origins], int)
        self.sample_input = np.zeros((1, len(inputs.categories)))
        self.sample = self.of(self.sample_input)
        if self.sample.shape[1] != len(self.origins):
            raise NoProof(f"the pipeline gives {self.sample.shape[1]} features where {len(self.origins)} were expected")

    @property
    def single_precision(self) -> bool:
        dtypes = self.sample.dtypes if hasattr(self.sample, "iloc") else [self.sample.dtype]
        return any(dtype == np.float32 for dtype in dtypes)

    def of(self, matrix: Array) -> Any:
        """Return the features as an array, a sparse matrix or a data frame."""
        with _probing():
            batch = self.inputs.prepared(matrix)
            for step in self._steps:
                batch = step.transform(batch)
        return batch

    def answer_of(self, method: Callable[[Any], Array]) -> Array:
        """Return what a method of the classifier says of the sample."""
        with _probing():
            return method(self.sample)

    def blocks(self, count: int, width: int = 1) -> Iterator[Array]:
        """Split the numbers of `count` probes into blocks that fit in memory, also with `width` values for each."""
        size = max(1, _VALUES_AT_ONCE // max(width, len(self.origins)))
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def by_category(self, codes: Array) -> Any:
        """Return the features of a row for each code, with that category in every column that has so many."""
        return self.of(np.where(codes[:, None] < self.inputs.categories, codes[:, None], 0.0))


@contextmanager
def _probing() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Probes may hold unknown categories and the like.
            yield
    except (ValueError, TypeError) as error:
        raise NoProof(f"the pipeline refused a probe: {error}") from error


def is_sparse(batch: Any) -> bool:
    return hasattr(batch, "toarray")


def as_numbers(batch: Any) -> Array:
    if hasattr(batch, "iloc"):
        return np.asarray(batch.to_numpy(float, na_value=np.nan))
    return np.asarray(batch.toarray() if is_sparse(batch) else batch, float)


def categorical_positions(batch: Any) -> list[int]:
    return [position for position, dtype in enumerate(getattr(batch, "dtypes", ())) if dtype.name == "category"]


def as_codes(batch: Any, categories: dict[int, Any]) -> Array:
    """Return numbers, with each pandas categorical as a position among the categories given for its column."""
    if not categories:
        return as_numbers(batch)
    batch = batch.copy()
    for position, known in categories.items():
        codes = batch.iloc[:, position].cat.set_categories(known).cat.codes.to_numpy()
        batch.isetitem(position, np.where(codes < 0, np.nan, codes))
    return as_numbers(batch)
