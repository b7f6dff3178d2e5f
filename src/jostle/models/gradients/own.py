"""Take the model's own gradient, as autograd gives it."""

from contextlib import nullcontext

import torch
from torch import Tensor

from jostle.errors import ModelError
from jostle.models.gradients.backward import NO_PATH, input_gradient, noting_formats
from jostle.models.gradients.soft_relu import soft_relus
from jostle.models.gradients.source import ONLY_CALLED, Gradients, LossRequest, NoGradient, gathered, positions_of
from jostle.models.oracle import Oracle, ran_out_of_memory


class OwnGradient:
    def __init__(self, oracle: Oracle) -> None:
        self._oracle, self._differentiated, self._softens = oracle, False, True
        self._formats: set[torch.dtype] = set()  # The model was seen to compute in these.

    def __call__(self, rows: Tensor, request: LossRequest) -> Gradients:
        """Raise NoGradient if the first batch has no gradient."""
        oracle = self._oracle
        if oracle.arrays or not oracle.dtype.is_floating_point:
            raise NoGradient(ONLY_CALLED if oracle.arrays else "its inputs are integers")
        with torch.enable_grad():
            return gathered(oracle.in_batches(len(rows), lambda span: self._differentiate(rows, span, request)))

    def _differentiate(self, rows: Tensor, span: slice, request: LossRequest) -> Gradients:
        oracle, positions = self._oracle, positions_of(span, rows.device)
        batch = rows[span].detach().requires_grad_()
        softness = request.softness if self._softens else 0.0
        try:
            with soft_relus(softness):
                parts = oracle.call(batch, request.index_of(span))
            scores = request.scores(oracle.reader.read(parts), positions)
            loss = request.loss(scores, positions)
            gradient = self._backward(loss.sum(), batch)
        except RuntimeError as error:
            cause = error.__cause__ or error
            if softness and not ran_out_of_memory(cause):  # Soft ReLUs fail under checkpointing and torch.func.
                self._softens = False
                return self._differentiate(rows, span, request)
            if self._differentiated or ran_out_of_memory(cause):
                raise ModelError(oracle.explain(cause, batch)) from cause
            raise NoGradient(str(cause).partition("\n")[0], span.stop) from error
        self._differentiated = True
        return Gradients(scores.detach(), loss.detach(), gradient, scores.detach())

    def _backward(self, loss: Tensor, batch: Tensor) -> Tensor:
        """The first pass also shows a narrow format that the replies hide, as a softmax in float32 does."""
        with nullcontext() if self._differentiated else noting_formats(loss, self._formats):
            gradient = input_gradient(loss, batch)
        if gradient is None:
            raise RuntimeError(NO_PATH)
        for dtype in self._formats:
            self._oracle.state.note_format(dtype)
        return gradient
