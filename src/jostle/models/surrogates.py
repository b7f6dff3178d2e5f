"""Differentiable stand-ins for the model."""

from typing import Any

import torch
from torch import Tensor

from jostle.errors import InputError, ModelError
from jostle.models.options import ModelOptions
from jostle.models.oracle import Loss, NoGradient, Oracle


class Surrogates:
    def __init__(self, models: list[Any], example: Tensor, victim: Oracle) -> None:
        self.models = models
        if not all(map(callable, self.models)):
            raise InputError("surrogate must be a differentiable module or function, or a list of them.")
        self._victim = victim
        options = ModelOptions(batch_size=victim.batch_size, standardise=victim.options.standardise)
        self._oracles = [Oracle(model, example, options) for model in self.models]
        for oracle in self._oracles:
            oracle.dtype = oracle.dtype if oracle.dtype.is_floating_point else torch.float32

    def guide(self, rows: Tensor, loss: Loss) -> Tensor:
        return self._mean(rows, loss)[1]

    def gradient(self, rows: Tensor, loss: Loss) -> tuple[Tensor, Tensor, Tensor]:
        """The model's own scores, with the surrogates' loss and its gradient."""
        return self._victim.scores(rows.to(self._victim.dtype)), *self._mean(rows, loss)

    def _mean(self, rows: Tensor, loss: Loss) -> tuple[Tensor, Tensor]:
        def checked(scores: Tensor, positions: Tensor) -> Tensor:
            reader = self._victim.reader
            if scores.shape[1] < reader.classes or (reader.columns > 1 and scores.shape[1] > reader.classes):
                raise InputError(
                    f"A surrogate has {scores.shape[1]} classes and the model has {reader.classes}. "
                    "They must be the same classes, in the same order."
                )
            return loss(scores.to(rows.device), positions.to(rows.device))

        try:
            parts = [oracle.gradient(rows.to(oracle.device), checked) for oracle in self._oracles]
        except (NoGradient, ModelError) as error:
            raise InputError(f"A surrogate gives no gradient: {error}. Pass a differentiable model.") from error
        value, gradient = (torch.stack([part[i].to(rows) for part in parts]).mean(0) for i in (1, 2))
        return value, gradient
