"""The oracle sends rows to a model in batches, counts them, and reads the replies."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from jostle.errors import InputError, ModelError, whole_number
from jostle.goals.answers import Answers
from jostle.models.card import card_of, with_names
from jostle.models.ledger import charge
from jostle.models.options import ModelOptions
from jostle.models.replies.labels import ClassLabels
from jostle.models.replies.parts import Parts, joined, parts_of
from jostle.models.replies.reader import Reading, ScoreReader
from jostle.models.torch_settings import callers_settings
from jostle.sizes import sizes_for

T = TypeVar("T")

# Libraries say these words, here in lower case, when a batch is too large. If cuDNN's have another cause, the
# error comes back with a batch of one.
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "failed to allocate memory",
    "not enough memory",
    "bad_alloc",
    "_status_alloc_failed",  # This covers cuBLAS, cuDNN and cuSPARSE.
    "cudnn_status_not_supported",
    "unable to find a valid cudnn algorithm",
    "unable to find an engine to execute this computation",
    "oom when allocating",  # TensorFlow says this.
)
_FEWEST_ROWS, _MOST_ROWS = 8, 4096  # A batch size that jostle chooses lies between these.


@dataclass
class ModelState:
    """This holds what a model's replies have shown so far."""

    reading: Reading
    random: bool = False  # Two calls on the same point were seen to disagree.
    batch_noise: float = 0.0  # The rest of a batch has moved a margin this far, which rounding cannot explain.
    score_size: float = 0.0  # A typical clean input's scores are this large.
    format_step: float = 0.0  # This is the relative step of the coarsest format below float32 that it has used.
    batch_rounding: float = 0.0  # Rounding may move a margin this far, going by batches of other sizes.
    batches_compared: bool = False  # Clean inputs have been sent in batches of several sizes.

    @property
    def rounding(self) -> float:
        """Return how far the model's rounding may move a margin.

        It is zero if nothing coarser than float32 was seen.
        """
        return max(self.format_step * self.score_size, self.batch_rounding)

    def note_format(self, dtype: torch.dtype) -> None:
        """Record that the model computes in this float format, at least in part."""
        if torch.finfo(dtype).bits < 32:
            self.format_step = max(self.format_step, torch.finfo(dtype).eps)


def device_of(model: Any) -> torch.device | None:
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else iter(())
    return next((tensor.device for tensor in tensors), None)


def ran_out_of_memory(error: BaseException) -> bool:
    kinds = MemoryError, torch.cuda.OutOfMemoryError
    return isinstance(error, kinds) or any(words in str(error).lower() for words in _OUT_OF_MEMORY)


def _likes_channels_last(model: Any) -> bool:
    """On a CPU, max-pooling and batch norm gain from that layout, and small plain convolutions lose."""
    return isinstance(model, nn.Module) and any(isinstance(m, nn.MaxPool2d | nn.BatchNorm2d) for m in model.modules())


def _input_dtype(model: Any, example: Tensor, options: ModelOptions) -> torch.dtype:
    dtype = torch.float32 if options.standardise and not example.is_floating_point() else example.dtype
    weights = {p.dtype for p in model.parameters() if p.is_floating_point()} if isinstance(model, nn.Module) else set()
    return weights.pop() if dtype.is_floating_point and len(weights) == 1 else dtype


class Oracle:
    def __init__(self, model: Any, example: Tensor, options: ModelOptions) -> None:
        """`example` gives the inputs' shape, dtype and device."""
        if isinstance(model, type) or not callable(model):
            raise InputError(f"model is {model!r:.80}. Pass a module or a function from a batch to class scores.")
        self.model, self.options = model, options
        self.device = device_of(model) or torch.device(options.device or example.device)
        if self.device.type == "mps":
            raise InputError("jostle needs float64, which MPS lacks. Move the model and the data to the CPU.")
        self._card = card = with_names(card_of(model), options.class_names or None)
        self._class_labels = ClassLabels(card.classes or options.class_names, options.form.no_answer)
        self.arrays = card.arrays or (options.arrays and not isinstance(model, nn.Module))
        self.dtype = _input_dtype(model, example, options)
        self.settings: Callable[[], AbstractContextManager[None]] = callers_settings
        self.is_counted = True  # The calls of a surrogate, or of a copy in torch, are free.
        self.forget()
        self._answered = False
        self._channels_last = example.ndim == 4 and self.device.type == "cpu" and _likes_channels_last(model)
        fitting = sizes_for(self.device).batch_values // max(1, example.shape[1:].numel())
        chosen = card.batch_size or min(max(fitting, _FEWEST_ROWS), _MOST_ROWS)
        self.batch_size = chosen if options.batch_size is None else whole_number("batch_size", options.batch_size, 1)

    def forget(self) -> None:
        """Drop what the replies have shown so far."""
        card, options = self._card, self.options
        named_classes = len(card.names or card.classes)
        self.reader = ScoreReader(options.output or card.output, named_classes, options.output_name, options.form)
        self.state = ModelState(self.reader.reading)

    def recall(self, state: ModelState) -> None:
        """Go on from `state`, and keep it up to date. What one shard has shown does not leak into another."""
        self.state, self.reader.reading = state, state.reading

    def stand_in_reader(self) -> Callable[[Any, int], Answers]:
        """Return a reader for the replies of a network that only lends its gradient to this model."""
        reader = ScoreReader(None, 0, None, replace(self.options.form, listed=0))
        return lambda reply, rows: reader.read(parts_of(reply, rows, ClassLabels()))

    def answers(self, rows: Tensor, index: Tensor | None = None) -> Answers:
        return self.reader.read(self.outputs(rows, index))

    def outputs(self, rows: Tensor, index: Tensor | None = None) -> Parts:
        """Return the parts of the replies. `index` gives each row's place in the data, to find its extra inputs."""

        def copied(span: slice) -> Parts:  # A model may reuse its output.
            parts = self.call(rows[span], None if index is None else index[span])
            return {name: part.clone() for name, part in parts.items()}

        return joined(self.in_batches(len(rows), copied))

    def in_batches(self, count: int, work: Callable[[slice], T]) -> list[T]:
        """Do `work` on spans of rows. Running out of memory halves the batch size for good."""
        results, start = [], 0
        while start < count:
            stop = min(start + self.batch_size, count)
            try:
                results.append(work(slice(start, stop)))
                start = stop
            except (RuntimeError, MemoryError) as error:
                if stop - start == 1 or not ran_out_of_memory(error.__cause__ or error):
                    raise
                self.batch_size = (stop - start) // 2
        return results

    def prepared(self, rows: Tensor) -> Tensor:
        """Return the rows as the model takes them. They are a copy, since a model may write to its input."""
        if self.options.reversed_axis is not None:
            rows = rows.flip(self.options.reversed_axis)
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        batch = torch.empty_like(rows, dtype=self.dtype, memory_format=layout).copy_(rows)
        return self.options.standardise(batch) if self.options.standardise else batch

    def call(self, rows: Tensor, index: Tensor | None = None) -> Parts:
        """Call the model once."""
        if self.is_counted:
            charge(called=len(rows))
        batch = self.prepared(rows)
        extra = {} if self.options.extra_inputs is None else self.options.extra_inputs.of(index, batch)
        try:
            given, named = self._as_taken(batch), {name: self._as_taken(one) for name, one in extra.items()}
            with self.settings():
                reply = self.model(given, **named)
        except (InputError, ModelError):
            raise
        except Exception as error:
            if self._channels_last and "view size is not compatible" in str(error):
                self._channels_last = False
                return self.call(rows, index)
            raise ModelError(self.explain(error, batch)) from error
        self._answered = True
        parts = parts_of(reply, len(batch), self._class_labels)
        return {name: part.to(batch.device) for name, part in parts.items()}

    def _as_taken(self, values: Tensor) -> Any:
        return values.cpu().numpy() if self.arrays else values

    def explain(self, error: BaseException, batch: Tensor) -> str:
        message = f"The model raised {type(error).__name__}: {error}"
        if "when training" in str(error):
            return f"{message}\nIt is in training mode. Call model.eval(), or pass the module itself, not a wrapper."
        if ran_out_of_memory(error) and len(batch) == 1:
            return f"{message}\nThat was a batch of one input. If memory ran out, free some or use another device."
        if self._answered:
            return message
        fix = "Check that x has a batch axis, and the shape, layout and dtype that the model takes."
        if batch.dtype == torch.uint8:
            fix = "If it takes floats, pass x / 255 with levels=256, which keeps the search on the 8-bit grid."
        if "argument" in str(error) and isinstance(error, TypeError):
            fix = "Further arguments, such as a mask, go by the names that the model has for them: --extra-inputs."
        return f"{message}\nThat was its first batch, of shape {tuple(batch.shape)} and dtype {batch.dtype}. {fix}"
