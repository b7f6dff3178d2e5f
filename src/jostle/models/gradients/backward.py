"""Run a backward pass to a model's input, and leave the `.grad` of its parameters alone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from jostle.models.torch_settings import callers_settings
from jostle.models.tracing.node import leaves

NO_PATH = "autograd finds no path from its input to its output"


def input_gradient(loss: Tensor, batch: Tensor) -> Tensor | None:
    """Return the gradient of a single number with respect to the leaf `batch`, or None if no path joins them."""
    if not loss.requires_grad:
        return None
    with callers_settings(autocast=False):  # A checkpoint runs a part of the model again.
        if not any(map(_is_reentrant_checkpoint, _graph_of([loss]))):
            return torch.autograd.grad(loss, batch, allow_unused=True)[0]
        # Such a checkpoint works only in a full backward pass, which would write to every parameter.
        with ExitStack() as hooks:
            _shield_parameters([loss], [batch], hooks)
            torch.autograd.backward(loss)
        return batch.grad


@contextmanager
def noting_formats(loss: Tensor, formats: set[torch.dtype]) -> Iterator[None]:
    """Add to `formats` the dtypes in which a backward pass from `loss` is computed. They are the forward pass's."""

    def note(gradients: tuple[Tensor | None, ...]) -> None:
        formats.update(one.dtype for one in gradients if one is not None and one.is_floating_point())

    with ExitStack() as hooks:
        for node in _graph_of([loss]):
            hooks.enter_context(node.register_prehook(note))
        yield


def _graph_of(results: Iterable[Any]) -> set[Any]:
    """Return the nodes of autograd's graph that lead to the tensors among these results."""
    waiting = [result.grad_fn for result in results if isinstance(result, Tensor)]
    found = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found.add(node)
            waiting.extend(parent for parent, _ in node.next_functions)
    return found


def _is_reentrant_checkpoint(node: Any) -> bool:
    return hasattr(node, "run_function")  # A checkpoint keeps the part that it will run again under this name.


def _shield_parameters(results: Iterable[Any], inputs: list[Any], hooks: ExitStack) -> None:
    """Drop the gradients on their way to every leaf but the `inputs`, until `hooks` is closed."""
    for node in _graph_of(results):
        if _is_reentrant_checkpoint(node):
            node.run_function = _shielded(node.run_function, inputs, hooks)
        elif hasattr(node, "variable") and not any(node.variable is one for one in inputs):
            hooks.enter_context(node.register_prehook(lambda gradients: (None,)))


def _shielded(part: Callable[..., Any], inputs: list[Any], hooks: ExitStack) -> Callable[..., Any]:
    """The parameters inside a checkpoint come into view only when it is run again."""

    def run_again(*arguments: Any, **keywords: Any) -> Any:
        results = part(*arguments, **keywords)
        _shield_parameters(leaves(results), [*inputs, *leaves((arguments, keywords))], hooks)
        return results

    return run_again
