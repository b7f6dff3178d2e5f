"""Rows in, class scores out, and a gradient if there is one."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from jostle.errors import InputError, ModelError, whole_number
from jostle.models.outputs import ScoreReader, unwrap

# A value to raise for each row, from the rows' scores and their positions in the request.
Loss = Callable[[Tensor, Tensor], Tensor]

# Values per model call. On a CPU, batches whose activations fit the cache are the fastest.
_BATCH_VALUES = {"cpu": 2**18, "cuda": 2**25}


class NoGradient(Exception):
    """The model cannot be differentiated; the message says why."""


def device_of(model: Any) -> torch.device | None:
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else iter(())
    return next((tensor.device for tensor in tensors), None)


class Oracle:
    def __init__(
        self,
        model: Any,
        example: Tensor,
        *,
        arrays: bool = False,
        batch_size: int | None = None,
        output: str | None = None,
    ) -> None:
        """`example` gives the inputs' shape, dtype and device. With `arrays`, a plain callable is given numpy."""
        if isinstance(model, type) or not callable(model):
            raise InputError(f"model is {model!r:.80}. Pass a module or a function from a batch to class scores.")
        self.model = model
        self.device = device_of(model) or example.device
        self.arrays = arrays and not isinstance(model, nn.Module)
        self.reader = ScoreReader(output)
        self.random = False  # set once two calls on the same point are seen to disagree
        self.prepare: Callable[[Tensor], Tensor] = lambda batch: batch
        self._answered = self._differentiated = False

        self.dtype = example.dtype
        weights = {p.dtype for p in model.parameters() if p.is_floating_point()} if isinstance(model, nn.Module) else ()
        if example.is_floating_point() and len(weights) == 1:
            (self.dtype,) = weights
        fitting = _BATCH_VALUES.get(self.device.type, _BATCH_VALUES["cuda"]) // max(1, example.shape[1:].numel())
        automatic = min(max(fitting, 4), 4096)
        self.batch_size = automatic if batch_size is None else whole_number("batch_size", batch_size, 1)

    def scores(self, rows: Tensor) -> Tensor:
        """(rows, classes) on a logit scale; NaN where the reply was unusable."""
        return self.reader.read(self.outputs(rows))

    def outputs(self, rows: Tensor) -> Tensor:
        # Copies both ways: a model may write to its input, or reuse its output.
        return torch.cat([self._call(batch.to(self.dtype, copy=True)).clone() for batch in rows.split(self.batch_size)])

    def gradient(self, rows: Tensor, loss: Loss) -> tuple[Tensor, Tensor, Tensor]:
        """Scores, the loss, and the loss's gradient. Raises NoGradient if the first batch has none."""
        if self.arrays or not self.dtype.is_floating_point:
            raise NoGradient("it takes numpy arrays" if self.arrays else "its inputs are integers")
        parts = []
        for positions in torch.arange(len(rows), device=rows.device).split(self.batch_size):
            with torch.enable_grad():
                batch = rows[positions].requires_grad_()
                try:
                    scores = self.reader.read(self._call(batch.to(self.dtype, copy=True)))
                    value = loss(scores, positions)
                    (gradient,) = torch.autograd.grad(value.sum(), batch)
                except RuntimeError as error:
                    if isinstance(error, ModelError) and self._differentiated:
                        raise
                    raise NoGradient(str(error.__cause__ or error).partition("\n")[0]) from error
            self._differentiated = True
            parts.append((scores.detach(), value.detach(), gradient))
        scores, value, gradient = (torch.cat(part) for part in zip(*parts))
        return scores, value, gradient.nan_to_num_(0, 0, 0)

    def _call(self, batch: Tensor) -> Tensor:
        batch = self.prepare(batch)
        try:
            reply = self.model(batch.cpu().numpy() if self.arrays else batch)
        except (InputError, ModelError):
            raise
        except Exception as error:
            raise ModelError(self._explain(error, batch)) from error
        self._answered = True
        return unwrap(reply, len(batch)).to(batch.device)

    def _explain(self, error: Exception, batch: Tensor) -> str:
        message = f"The model raised {type(error).__name__}: {error}"
        if self._answered:
            return message
        fix = "Check that x has a batch axis, and the shape, layout and dtype that the model takes."
        if batch.dtype == torch.uint8:
            fix = "If it takes floats, pass x / 255 with levels=256, which keeps the search on the 8-bit grid."
        return f"{message}\nThat was its first batch, of shape {tuple(batch.shape)} and dtype {batch.dtype}. {fix}"
