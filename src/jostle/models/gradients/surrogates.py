"""Take gradients from differentiable stand-ins for the model."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from jostle.errors import InputError, ModelError
from jostle.goals.answers import Answers
from jostle.models.card import card_of
from jostle.models.gradients.own import OwnGradient
from jostle.models.gradients.source import Gradients, LossRequest, NoGradient
from jostle.models.options import ModelOptions
from jostle.models.oracle import Oracle


class Surrogates:
    def __init__(self, models: list[Any], example: Tensor, victim: Oracle) -> None:
        self.models, self._victim = models, victim
        if not all(map(callable, self.models)):
            raise InputError("surrogate must be a differentiable module or function, or a list of them.")
        form = replace(victim.options.form, listed=0)
        bare = ModelOptions(batch_size=victim.batch_size, form=form, device=victim.options.device)
        alike = replace(
            bare,
            standardise=victim.options.standardise,
            reversed_axis=victim.options.reversed_axis,
            extra_inputs=victim.options.extra_inputs,
        )
        # A model from a hub takes plain pixels, and prepares them itself.
        oracles = [Oracle(model, example, bare if card_of(model).resize else alike) for model in self.models]
        for oracle in oracles:
            oracle.is_counted = False
            oracle.dtype = oracle.dtype if oracle.dtype.is_floating_point else torch.float32
        self._sources = [(OwnGradient(oracle), oracle.device) for oracle in oracles]

    def __call__(self, rows: Tensor, request: LossRequest) -> Gradients:
        """Return the model's own scores, with the surrogates' loss and its gradient."""
        answers = self._victim.answers(rows.to(self._victim.dtype), request.index)
        scores = request.scores(answers, torch.arange(len(rows), device=rows.device))
        return self.mean(rows, request)._replace(scores=scores)

    def mean(self, rows: Tensor, request: LossRequest) -> Gradients:
        """Return the mean of the surrogates' scores, losses and gradients. It costs no queries."""

        def scores(answers: Answers, positions: Tensor) -> Tensor:
            self._require_same_classes(answers.scores.shape[1])
            return request.scores(_moved(answers, rows.device), positions.to(rows.device))

        def loss(scores: Tensor, positions: Tensor) -> Tensor:
            return request.loss(scores, positions.to(rows.device))

        moved = replace(request, scores=scores, loss=loss)
        try:
            parts = [source(rows.to(device), moved) for source, device in self._sources]
        except (NoGradient, ModelError) as error:
            raise InputError(f"A surrogate gives no gradient: {error}. Pass a differentiable model.") from error
        return Gradients(*(torch.stack([one.to(rows) for one in same]).mean(0) for same in zip(*parts)))

    def _require_same_classes(self, classes: int) -> None:
        reading = self._victim.state.reading
        last_means_no_answer = self._victim.options.form.no_answer == reading.classes - 1
        least = reading.classes - 1 if last_means_no_answer else reading.classes
        all_known = reading.columns == reading.classes
        if classes < least or (all_known and classes > reading.classes):
            raise InputError(
                f"A surrogate has {classes} classes and the model has {reading.classes}. "
                "They must be the same classes, in the same order."
            )


def _moved(answers: Answers, device: torch.device) -> Answers:
    tensors: dict[str, Any] = {name: part.to(device) for name, part in vars(answers).items() if torch.is_tensor(part)}
    return replace(answers, **tensors)
