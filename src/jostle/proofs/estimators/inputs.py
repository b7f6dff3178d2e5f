"""Describe the columns that an attack moves, and how they reach the estimator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from jostle.models.adapters.estimators.estimator import Estimator
from jostle.models.card import Wrapper
from jostle.models.input_adapter import InputAdapter
from jostle.proofs.claims import NoProof

Array = NDArray[Any]
LARGEST = 2.0**53  # Beyond this, float64 skips whole numbers, and nothing is proved.
_DTYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.uint8: np.uint8}


@dataclass(frozen=True)
class Inputs:
    estimator: Any
    prepared: Callable[[Array], Any]  # It turns a float64 matrix into what the estimator is handed.
    names: list[str]  # Messages call the matrix's columns by these.
    positions: list[int]  # The estimator takes these columns of the matrix, in this order.
    categories: Array  # Each column has so many categories, or 0 if it holds numbers.
    empty: Callable[[Array], Array] = np.isnan  # It says which cells of a matrix are empty.
    single_precision: bool = False  # The estimator gets some column in less than float64.
    scale: float = 1.0

    def within_range(self, low: Array, high: Array) -> Array:
        return np.asarray(((np.maximum(-low, high) < LARGEST) | self.empty(low)).all(1))


class ColumnWrapper(Wrapper, ABC):
    """A domain's wrapper inherits from this so that an estimator behind it can be proved."""

    @abstractmethod
    def estimator_inputs(self) -> Inputs:
        """Describe exactly what the wrapper does to a matrix on its way to `inner`, which is an `Estimator`."""


def as_matrix(points: Tensor) -> Array:
    return points.detach().reshape(len(points), -1).cpu().double().numpy()


def is_estimator(model: Any) -> bool:
    return (isinstance(model, ColumnWrapper) or type(model) is InputAdapter) and type(model.inner) is Estimator


def inputs_of(model: Any) -> Inputs:
    if not is_estimator(model):
        raise NoProof("the model is not a scikit-learn, XGBoost or LightGBM classifier")
    if not model.inner.card.classes:
        raise NoProof("a classifier with several outputs is not covered")
    return model.estimator_inputs() if isinstance(model, ColumnWrapper) else _of_array(model)


def _of_array(model: InputAdapter) -> Inputs:
    if model.dtype not in _DTYPES:
        raise NoProof(f"inputs of type {model.dtype} are not covered")
    if not (width := getattr(model.inner.fitted, "n_features_in_", 0)):
        raise NoProof(f"{type(model.inner.fitted).__name__} does not say how many columns it takes")

    def prepared(matrix: Array) -> Any:
        held = matrix.clip(0, 255) if model.dtype == torch.uint8 else matrix
        return model.inner.prepared(model.prepared(held.astype(_DTYPES[model.dtype])))

    return Inputs(
        estimator=model.inner.fitted,
        prepared=prepared,
        names=list(map(str, range(width))),
        positions=list(range(width)),
        categories=np.zeros(width, int),
        single_precision=model.dtype != torch.float64,
        scale=model.scale,
    )
