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
from jostle.goals.answers import Answers
from jostle.goals.answers import with_gradient_of as straight_through
from jostle.models.gradients.source import Gradients, NoGradient, Objective, gathered, positions_of
from jostle.models.oracle import Oracle

_STAIRS = {"round", "floor", "ceil", "trunc", "sign"}


def _tracked(args: tuple[Any, ...]) -> bool:
    return bool(args) and isinstance(args[0], Tensor) and args[0].requires_grad


class StraightThroughMode(TorchFunctionMode):
    """Rounding has a slope of one."""

    used = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("numpy", "__array__"):  # these would raise on a tensor that wants a gradient
            args = (args[0].detach(), *args[1:])
        result = func(*args, **(kwargs or {}))
        if name in _STAIRS and _tracked(args):
            self.used = True
            return straight_through(result, args[0])
        return result


class BPDA:
    """A route to a gradient. It looks for a classifier inside the model, and for steps that break the chain."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle, self._read = oracle, oracle.stand_in_reader()
        self._inner: nn.Module | None = None
        self._filters: set[nn.Module] = set()  # modules that cut the gradient, and keep their input's shape
        self._looked = False

    def __call__(self, rows: Tensor, objective: Objective) -> Gradients:
        """Raises NoGradient if there is nothing to pass through."""
        if self._oracle.arrays or not self._oracle.dtype.is_floating_point:
            raise NoGradient("it does not take float tensors")

        def differentiate(span: slice) -> Gradients:
            positions = positions_of(span, rows.device)
            batch, ramps, first = rows[span].detach().requires_grad_(), StraightThroughMode(), not self._looked
            try:
                with torch.enable_grad(), self._bridged(), ramps:
                    scores, inside = self._forward(batch)
                with torch.enable_grad():
                    value = objective.at(inside, positions)
                    (gradient,) = torch.autograd.grad(value.sum(), batch)
            except (RuntimeError, InputError) as error:
                if first:
                    raise NoGradient(str(error), span.stop) from error
                raise
            if first and self._inner is None and not self._filters and not ramps.used:
                raise NoGradient("nothing in it can be passed through", span.stop)
            self._looked = True
            return Gradients(objective.scores(scores, positions).detach(), value.detach(), gradient)

        return gathered(self._oracle.in_batches(len(rows), differentiate))

    def _forward(self, batch: Tensor) -> tuple[Answers, Answers]:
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
            self._inner = next((module for module, (_, output) in seen.items() if self._agrees(output, scores)), None)
        if self._inner not in seen:
            return scores, scores
        assert self._inner is not None
        return scores, self._read(self._inner(straight_through(seen[self._inner][0], batch)), len(batch))

    @contextmanager
    def _bridged(self) -> Iterator[None]:
        """A submodule that returns something of its input's shape, cut off from it, counts as the identity."""

        thread = threading.get_ident()

        def bridge(module: nn.Module, args: tuple[Any, ...], output: Any) -> Tensor | None:
            cut = isinstance(output, Tensor) and output.is_floating_point() and not output.requires_grad
            if not (threading.get_ident() == thread and cut and _tracked(args) and output.shape == args[0].shape):
                return None
            self._filters.add(module)
            return straight_through(output, args[0])

        model = self._oracle.model
        parts = self._filters if self._looked else model.modules() if isinstance(model, nn.Module) else ()
        with ExitStack() as stack:
            for part in [part for part in parts if not isinstance(part, torch.jit.ScriptModule)]:
                stack.enter_context(part.register_forward_hook(bridge))
            yield

    def _agrees(self, output: Any, answers: Answers) -> bool:
        """Whether a module's output is class scores that mostly lead to the model's decisions."""
        with suppress(InputError):
            scores, form = answers.scores, self._oracle.options.form
            inside = self._oracle.stand_in_reader()(output, len(scores)).scores
            if form.tags:
                return inside.shape == scores.shape and bool(((inside > 0) == (scores > 0)).float().mean() > 0.6)
            classes = scores.shape[1] - (form.no_answer == scores.shape[1] - 1)  # labels may not have shown them all
            winners = inside.argmax(1).clamp(max=classes - 1)
            agreement = (scores.gather(1, winners[:, None])[:, 0] == scores[:, :classes].amax(1)).float().mean()
            return (
                inside.shape[1] >= classes
                and bool(agreement > 0.6)
                and bool((inside.argmax(1) < classes).float().mean() > 0.6)
            )
        return False
