"""Gradients that pass a defence by: BPDA (Athalye et al. 2018), with nothing asked of the user.

The scores, and so every success, are the model's own. Only the gradient comes from the altered backward pass.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.overrides import TorchFunctionMode

from jostle.errors import InputError
from jostle.models.oracle import Loss, NoGradient, Oracle
from jostle.models.outputs import ScoreReader
from jostle.models.replies import parts_of

_STAIRS = {"round", "floor", "ceil", "trunc", "sign"}


def _straight(value: Tensor, source: Tensor) -> Tensor:
    """`value`, with the gradient of `source`."""
    return value.detach() + (source - source.detach()).to(value.dtype)


def _tracked(args: tuple[Any, ...]) -> bool:
    return bool(args) and isinstance(args[0], Tensor) and args[0].requires_grad


class _Ramps(TorchFunctionMode):
    """Rounding has a slope of one."""

    used = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("numpy", "__array__"):  # these would raise on a tensor that wants a gradient
            args = (args[0].detach(), *args[1:])
        result = func(*args, **(kwargs or {}))
        if name in _STAIRS and _tracked(args):
            self.used = True
            return _straight(result, args[0])
        return result


class Through:
    """A route to a gradient. It looks for a classifier inside the model, and for steps that break the chain."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle, self._reader = oracle, ScoreReader()
        self._inner: nn.Module | None = None
        self._filters: set[nn.Module] = set()  # modules that cut the gradient, and keep their input's shape
        self._looked = False

    def gradient(self, rows: Tensor, loss: Loss) -> tuple[Tensor, Tensor, Tensor]:
        """Raises NoGradient if there is nothing to pass through."""
        if self._oracle.arrays or not self._oracle.dtype.is_floating_point:
            raise NoGradient("it does not take float tensors")

        def differentiate(span: slice) -> tuple[Tensor, Tensor, Tensor]:
            batch, ramps, first = rows[span].detach().requires_grad_(), _Ramps(), not self._looked
            try:
                with torch.enable_grad(), self._bridged(), ramps:
                    scores, inside = self._forward(batch)
                with torch.enable_grad():
                    value = loss(inside, torch.arange(span.start, span.stop, device=rows.device))
                    (gradient,) = torch.autograd.grad(value.sum(), batch)
            except (RuntimeError, InputError) as error:
                if first:
                    raise NoGradient(str(error), span.stop) from error
                raise
            if first and self._inner is None and not self._filters and not ramps.used:
                raise NoGradient("nothing in it can be passed through", span.stop)
            self._looked = True
            return scores.detach(), value.detach(), gradient

        scores, value, gradient = (torch.cat(part) for part in zip(*self._oracle.in_batches(len(rows), differentiate)))
        return scores, value, gradient.contiguous().nan_to_num_(0, 0, 0)

    def _forward(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """The model's scores, and the scores to differentiate."""
        seen: dict[nn.Module, tuple[Tensor, Any]] = {}
        thread = threading.get_ident()

        def note(module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
            wanted = self._inner is module if self._looked else module is not self._oracle.model
            if wanted and threading.get_ident() == thread and args and getattr(args[0], "shape", None) == batch.shape:
                seen.setdefault(module, (args[0], output))

        # A hook on every module, since a function may close over its own. Compiled modules warn of that.
        with warnings.catch_warnings(), register_module_forward_hook(note):
            warnings.filterwarnings("ignore", ".*global hooks")
            scores = self._oracle.reader.read(self._oracle.call(batch if self._inner is None else batch.detach()))
        if not self._looked:  # hooks fire as modules finish, so the innermost comes first
            self._inner = next((module for module, (_, output) in seen.items() if _agrees(output, scores)), None)
        if self._inner not in seen:
            return scores, scores
        assert self._inner is not None
        return scores, self._reader.read(parts_of(self._inner(_straight(seen[self._inner][0], batch)), len(batch)))

    @contextmanager
    def _bridged(self) -> Iterator[None]:
        """A submodule that returns something of its input's shape, cut off from it, counts as the identity."""

        thread = threading.get_ident()

        def bridge(module: nn.Module, args: tuple[Any, ...], output: Any) -> Tensor | None:
            cut = isinstance(output, Tensor) and output.is_floating_point() and not output.requires_grad
            if not (threading.get_ident() == thread and cut and _tracked(args) and output.shape == args[0].shape):
                return None
            self._filters.add(module)
            return _straight(output, args[0])

        model = self._oracle.model
        parts = self._filters if self._looked else model.modules() if isinstance(model, nn.Module) else ()
        with ExitStack() as stack:
            for part in [part for part in parts if not isinstance(part, torch.jit.ScriptModule)]:
                stack.enter_context(part.register_forward_hook(bridge))
            yield


def _agrees(output: Any, scores: Tensor) -> bool:
    """Whether a module's output is class scores that mostly lead to the model's decisions."""
    with suppress(InputError):
        inside = ScoreReader().scores_in(parts_of(output, len(scores)), scores.argmax(1))
        agreement = (inside.argmax(1) == scores.argmax(1)).float().mean()
        return inside.shape[1] >= scores.shape[1] and bool(agreement > 0.6)  # labels may not have shown every class
    return False
