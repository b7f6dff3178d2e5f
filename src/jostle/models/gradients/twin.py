"""Take the gradient of a graph in a file from a copy of that graph in torch."""

from dataclasses import replace

import torch
from torch import Tensor

from jostle.errors import ModelError
from jostle.models.gradients.source import ONLY_CALLED, Gradients, GradientSource, LossRequest, NoGradient
from jostle.models.oracle import Oracle
from jostle.models.replies.parts import DECISION
from jostle.models.torch_settings import own_settings

_MOST_APART = 0.1  # Scores may differ by this share of their range on average, as int8 graphs round differently.


def twin_of(oracle: Oracle, example: Tensor) -> Oracle:
    """Return an oracle for the copy in torch. Raise NoGradient, with the reason, if the model has none."""
    if not hasattr(oracle.model, "differentiable"):
        raise NoGradient(ONLY_CALLED)
    options = replace(oracle.options, arrays=False, batch_size=oracle.batch_size, output_name=None)
    twin = Oracle(oracle.model.differentiable().to(oracle.device), example.float(), options)
    twin.settings = own_settings  # The caller's autocast does not reach the file, so it must not reach the copy.
    twin.is_counted = False
    return twin


class ThroughTwin:
    """The file's own runtime gives the scores, and so judges. The copy is checked against it on the first batch."""

    def __init__(self, oracle: Oracle, twin: Oracle, source: GradientSource) -> None:
        self._oracle, self._twin, self._source, self._checked = oracle, twin, source, False

    def __call__(self, rows: Tensor, request: LossRequest) -> Gradients:
        parts = self._oracle.outputs(rows.to(self._oracle.dtype), request.index)
        answers = self._oracle.reader.read(parts)
        self._twin.recall(replace(self._oracle.state, reading=replace(self._oracle.state.reading, part=None)))
        try:
            if not self._checked:
                self._require_same(self._oracle.reader.scores_in(parts), rows, request)
            reading = self._oracle.state.reading
            found = self._source(rows, _oriented(request, reading.orientation if DECISION in parts else 1))
        except (NoGradient, ModelError) as error:
            raise NoGradient(f"its copy in torch cannot serve: {error}", len(rows)) from None
        scores = request.scores(answers, torch.arange(len(rows), device=rows.device))
        return found._replace(scores=scores)

    def _require_same(self, expected: Tensor, rows: Tensor, request: LossRequest) -> None:
        some = slice(self._twin.batch_size)
        found = self._twin.reader.scores_in(self._twin.outputs(rows[some], request.index_of(some)))
        expected = expected[some].float()
        if found.shape != expected.shape:
            raise NoGradient(f"it gives {found.shape[1]} scores, and onnxruntime {expected.shape[1]}")
        spread = float(expected.max() - expected.min()) + 1e-3 * float(expected.abs().max())
        if not (apart := float((found - expected).abs().mean())) <= _MOST_APART * spread:
            raise NoGradient(f"its scores differ from onnxruntime's by {apart:.3g} on average")
        self._checked = True


def _oriented(request: LossRequest, sign: int) -> LossRequest:
    if sign == 1:
        return request
    return replace(request, scores=lambda answers, at: request.scores(replace(answers, scores=-answers.scores), at))
