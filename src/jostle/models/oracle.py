"""Rows in, class scores out, and a gradient if there is one."""

from collections.abc import Callable
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from jostle.errors import InputError, ModelError, whole_number
from jostle.models.card import card_of
from jostle.models.naming import with_names
from jostle.models.options import ModelOptions
from jostle.models.outputs import ScoreReader
from jostle.models.replies import Parts, parts_of

# A value to raise for each row, from the rows' scores and their positions in the request.
Loss = Callable[[Tensor, Tensor], Tensor]
# A way to the model's scores for some rows, a loss, and the loss's gradient.
Route = Callable[[Tensor, Loss], tuple[Tensor, Tensor, Tensor]]
T = TypeVar("T")

# Values per model call. On a CPU, batches whose activations fit the cache are the fastest.
_BATCH_VALUES = {"cpu": 2**18, "cuda": 2**25}
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "failed to allocate memory")


class NoGradient(Exception):
    """The model cannot be differentiated; the message says why. `rows` were spent in finding that out."""

    def __init__(self, reason: str, rows: int = 0) -> None:
        super().__init__(reason)
        self.rows = rows


def device_of(model: Any) -> torch.device | None:
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else iter(())
    return next((tensor.device for tensor in tensors), None)


def _likes_channels_last(model: Any) -> bool:
    """Measured on a CPU: max-pooling and batch norm gain from that layout, and small plain convolutions lose."""
    return isinstance(model, nn.Module) and any(isinstance(m, nn.MaxPool2d | nn.BatchNorm2d) for m in model.modules())


def _ran_out_of_memory(error: BaseException) -> bool:
    kinds = MemoryError, torch.cuda.OutOfMemoryError
    return isinstance(error, kinds) or any(words in str(error).lower() for words in _OUT_OF_MEMORY)


def joined(batches: list[Parts]) -> Parts:
    first = batches[0]
    if len(batches) == 1:
        return first
    names = [name for name in first if all(name in parts for parts in batches)]
    if len({tuple(parts[name].shape[1] for name in names) for parts in batches}) > 1:
        raise ModelError("The model's replies changed their number of columns from one batch to the next.")
    return {name: torch.cat([parts[name] for parts in batches]) for name in names}


class Oracle:
    def __init__(self, model: Any, example: Tensor, options: ModelOptions) -> None:
        """`example` gives the inputs' shape, dtype and device."""
        if isinstance(model, type) or not callable(model):
            raise InputError(f"model is {model!r:.80}. Pass a module or a function from a batch to class scores.")
        self.model, self.options = model, options
        self.device = device_of(model) or example.device
        if self.device.type == "mps":
            raise InputError("jostle needs float64, which MPS lacks. Move the model and the data to the CPU.")
        self._card = card = with_names(card_of(model), options.class_names or None)
        self.arrays = card.arrays or (options.arrays and not isinstance(model, nn.Module))
        self.forget()
        self.prepare: Callable[[Tensor], Tensor] = options.standardise or (lambda batch: batch)
        self._answered = self._differentiated = False
        self._channels_last = example.ndim == 4 and self.device.type == "cpu" and _likes_channels_last(model)

        self.dtype = torch.float32 if options.standardise and not example.is_floating_point() else example.dtype
        weights = {p.dtype for p in model.parameters() if p.is_floating_point()} if isinstance(model, nn.Module) else ()
        if self.dtype.is_floating_point and len(weights) == 1:
            (self.dtype,) = weights
        fitting = _BATCH_VALUES.get(self.device.type, _BATCH_VALUES["cuda"]) // max(1, example.shape[1:].numel())
        automatic = card.batch_size or min(max(fitting, 8), 4096)
        self.batch_size = automatic if options.batch_size is None else whole_number("batch_size", options.batch_size, 1)

    def forget(self) -> None:
        """Drop what the replies have shown so far."""
        kind, named = self.options.output or self._card.output, len(self._card.names or self._card.classes)
        self.reader = ScoreReader(kind, named, self.options.output_name)
        self.random = False  # set once two calls on the same point are seen to disagree
        self.wobble = 0.0  # how far the rest of a batch has been seen to move a margin

    def scores(self, rows: Tensor) -> Tensor:
        """(rows, classes) on a logit scale; NaN where the reply was unusable."""
        return self.reader.read(self.outputs(rows))

    def outputs(self, rows: Tensor) -> Parts:
        def copied(span: slice) -> Parts:  # a model may reuse its output
            return {name: part.clone() for name, part in self.call(rows[span]).items()}

        return joined(self.in_batches(len(rows), copied))

    def gradient(self, rows: Tensor, loss: Loss) -> tuple[Tensor, Tensor, Tensor]:
        """Scores, the loss, and the loss's gradient. Raises NoGradient if the first batch has none."""
        if self.arrays or not self.dtype.is_floating_point:
            raise NoGradient("it takes numpy arrays" if self.arrays else "its inputs are integers")

        def differentiate(span: slice) -> tuple[Tensor, Tensor, Tensor]:
            with torch.enable_grad():
                batch = rows[span].detach().requires_grad_()
                try:
                    scores = self.reader.read(self.call(batch))
                    value = loss(scores, torch.arange(span.start, span.stop, device=rows.device))
                    (gradient,) = torch.autograd.grad(value.sum(), batch)
                except RuntimeError as error:
                    cause = error.__cause__ or error
                    if self._differentiated or _ran_out_of_memory(cause):
                        raise ModelError(self._explain(cause, batch)) from cause
                    raise NoGradient(str(cause).partition("\n")[0], span.stop) from error
            self._differentiated = True
            return scores.detach(), value.detach(), gradient

        parts = self.in_batches(len(rows), differentiate)
        scores, value, gradient = (torch.cat(part) for part in zip(*parts))
        return scores, value, gradient.contiguous().nan_to_num_(0, 0, 0)

    def in_batches(self, count: int, work: Callable[[slice], T]) -> list[T]:
        """Do `work` on spans of rows. Running out of memory halves the batch size for good."""
        results, start = [], 0
        while start < count:
            stop = min(start + self.batch_size, count)
            try:
                results.append(work(slice(start, stop)))
                start = stop
            except (RuntimeError, MemoryError) as error:
                if stop - start == 1 or not _ran_out_of_memory(error.__cause__ or error):
                    raise
                self.batch_size = (stop - start) // 2
        return results

    def call(self, rows: Tensor) -> Parts:
        """One model call, on a copy: a model may write to its input."""
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        batch = self.prepare(torch.empty_like(rows, dtype=self.dtype, memory_format=layout).copy_(rows))
        try:
            reply = self.model(batch.cpu().numpy() if self.arrays else batch)
        except (InputError, ModelError):
            raise
        except Exception as error:
            if self._channels_last and "view size is not compatible" in str(error):
                self._channels_last = False
                return self.call(rows)
            raise ModelError(self._explain(error, batch)) from error
        self._answered = True
        parts = parts_of(reply, len(batch), self._card.classes or self.options.class_names)
        return {name: part.to(batch.device) for name, part in parts.items()}

    def _explain(self, error: BaseException, batch: Tensor) -> str:
        message = f"The model raised {type(error).__name__}: {error}"
        if "when training" in str(error):
            return f"{message}\nIt is in training mode. Call model.eval(), or pass the module itself, not a wrapper."
        if self._answered:
            return message
        fix = "Check that x has a batch axis, and the shape, layout and dtype that the model takes."
        if batch.dtype == torch.uint8:
            fix = "If it takes floats, pass x / 255 with levels=256, which keeps the search on the 8-bit grid."
        return f"{message}\nThat was its first batch, of shape {tuple(batch.shape)} and dtype {batch.dtype}. {fix}"
