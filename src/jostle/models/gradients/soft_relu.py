"""Give ReLUs the slope of a softplus, and leave their values as they are.

A unit that is off passes no gradient, however near it is to coming on. Networks that were trained against PGD keep most
units off, so their true gradient leads nowhere. This one also shows which of them could be switched on.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_aten = torch.ops.aten
_RELUS = {torch.relu, Tensor.relu, torch.nn.functional.relu, _aten.relu, _aten.relu.default}
_RELUS_IN_PLACE = {torch.relu_, Tensor.relu_, _aten.relu_, _aten.relu_.default}


def soft_relus(softness: float) -> AbstractContextManager[Any]:
    """`softness` is the width of the bend, as a share of the mean size of what goes into a layer."""
    return _SoftReLUs(softness) if softness else nullcontext()


class _SoftReLUs(TorchFunctionMode):
    def __init__(self, softness: float) -> None:
        self.softness, self.answered = softness, False

    def __exit__(self, *error: Any) -> None:
        self.answered = True
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or not (args and (func in _RELUS or func in _RELUS_IN_PLACE)):
            return func(*args, **kwargs)
        if not (args[0].requires_grad and args[0].ndim > 1 and torch.is_grad_enabled()):
            return func(*args, **kwargs)
        return _SoftReLU.apply(args[0], self, func in _RELUS_IN_PLACE or kwargs.get("inplace", False))


class _SoftReLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, mode: _SoftReLUs, in_place: bool) -> Tensor:
        slope = values.abs()
        width = slope.mean(tuple(range(1, values.ndim)), keepdim=True) * mode.softness
        torch.div(values, width.clamp_(min=torch.finfo(width.dtype).tiny), out=slope).sigmoid_()
        if in_place:
            context.mark_dirty(values)
        result = values.relu_() if in_place else values.relu()
        context.mode = mode
        context.save_for_backward(slope, result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        """A purifier takes gradients on the way to its answer. Those must be true, or the answer would change."""
        slope, result = context.saved_tensors
        return gradient * (slope if context.mode.answered else result > 0), None, None
