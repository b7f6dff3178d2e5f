"""The columns that an attack moves, and their way to the estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from jostle.domains.tables.codec import TableCodec
from jostle.domains.tables.model import TableModel
from jostle.models.adapters.estimators.estimator import Estimator
from jostle.models.input_adapter import InputAdapter
from jostle.proofs.claims import NoProof

Array = NDArray[Any]
LARGEST = 2.0**53  # beyond it, float64 skips whole numbers; nothing is proved out there
_DTYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.uint8: np.uint8}


@dataclass(frozen=True)
class Inputs:
    estimator: Any
    prepared: Callable[[Array], Any]  # from a float64 matrix to what the estimator is handed
    positions: list[int]  # in the matrix, of each column that the estimator takes
    categories: Array  # how many each column has; 0 for numbers
    single_precision: bool  # of any column, as the estimator gets it
    scale: float = 1.0
    codec: TableCodec | None = None

    def name(self, column: int) -> str:
        return repr(self.codec.columns[column].name) if self.codec else str(column)

    def empty(self, matrix: Array) -> Array:
        return np.asarray(self.codec.empty_cells(matrix) if self.codec else np.isnan(matrix))

    def within_range(self, low: Array, high: Array) -> Array:
        return np.asarray(((np.maximum(-low, high) < LARGEST) | self.empty(low)).all(1))


def as_matrix(points: Tensor) -> Array:
    return points.detach().reshape(len(points), -1).cpu().double().numpy()


def is_estimator(model: Any) -> bool:
    return type(model) in (TableModel, InputAdapter) and type(model.inner) is Estimator


def inputs_of(model: Any) -> Inputs:
    if not is_estimator(model):
        raise NoProof("the model is not a scikit-learn, XGBoost or LightGBM classifier")
    if not model.inner.card.classes:
        raise NoProof("a classifier with several outputs is not covered")
    return _of_table(model) if type(model) is TableModel else _of_array(model)


def _of_table(model: TableModel) -> Inputs:
    columns = model.codec.columns
    return Inputs(
        estimator=model.inner.fitted,
        prepared=lambda matrix: model.inner.prepared(model.prepared(matrix)),
        positions=model.positions,
        categories=np.array([0 if column.categories is None else max(1, len(column.categories)) for column in columns]),
        single_precision=False,
        codec=model.codec,
    )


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
        positions=list(range(width)),
        categories=np.zeros(width, int),
        single_precision=model.dtype != torch.float64,
        scale=model.scale,
    )
