"""Watch the ways by which values can leave a forward pass without passing through torch's dispatcher."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from jostle.proofs.networks.dispatch import tensors_in
from jostle.proofs.networks.recording import Recording

# These return something other than tensors, and yet say nothing of a tensor's values.
_METADATA = {
    *("size", "dim", "ndimension", "numel", "nelement", "stride", "storage_offset", "element_size", "get_device"),
    *("is_contiguous", "is_floating_point", "is_complex", "is_signed", "is_inference", "is_pinned", "is_same_size"),
    *("type", "result_type", "__len__", "__hash__", "__get__", "register_hook"),
}
_ON_RAW_MEMORY = {"apply_", "map_", "map2_"}
_HANDING_OVER = {"threading", "queue", "concurrent", "multiprocessing", "asyncio"}
_HANDING_OVER_CALLS = {"start", "join", "wait", "notify", "put", "submit", "result", "send"}


@contextmanager
def exits_watched(recording: Recording) -> Iterator[None]:
    """Note in the recording each way out that the forward pass takes."""
    methods = _MethodWatch(recording)

    def on_operation(arguments: list[Tensor]) -> None:
        methods.dispatched.update(map(id, arguments))
        _check_torchscript(recording)

    recording.on_operation = on_operation
    _forget_torchscript()
    with _calls_watched(recording), methods:
        yield
    _check_torchscript(recording)


class _MethodWatch(TorchFunctionMode):
    """This sees methods such as `tolist` and `numpy`, which read a tensor's memory themselves."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording
        self.dispatched: set[int] = set()  # The tensors with these ids reached the dispatcher in the current call.

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        self.dispatched.clear()
        result = func(*args, **kwargs)
        if name in _METADATA and "array_interface" not in getattr(getattr(func, "__self__", None), "__name__", ""):
            return result
        if name in _ON_RAW_MEMORY or not all(isinstance(leaf, Tensor | None) for leaf in tree_leaves(result)):
            suspects = tensors_in((args, kwargs))
        else:
            returned = set(map(id, tensors_in(result)))
            suspects = [one for one in _read_as_numbers(args, kwargs) if id(one) not in self.dispatched | returned]
        if not suspects:
            return result
        with self._recording.paused():
            if any(map(self._recording.varies, suspects)):
                self._recording.note_exit(name.strip("_"))
        return result


def _read_as_numbers(args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """Return the tensors that torch may read for itself, as in `torch.tensor([a, b])` or `x.tensor_split(sizes)`."""
    listed = tensors_in([one for one in (*args, *kwargs.values()) if isinstance(one, list | tuple)])
    return listed + [tensor for tensor in tensors_in((args, kwargs)) if not tensor.is_floating_point()]


@contextmanager
def _calls_watched(recording: Recording) -> Iterator[None]:
    """Torch's hooks hold for one thread, and miss `to_dlpack`. Python's profiling hook sees a call that leads there."""

    def watch(frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call":
            name, owner = getattr(called, "__name__", ""), type(getattr(called, "__self__", None)).__name__
            if "to_dlpack" in name:
                recording.note_exit("to_dlpack")
            hands_over = name == "start_new_thread" or (owner, name) == ("SimpleQueue", "put")
        else:
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            hands_over = package in _HANDING_OVER and frame.f_code.co_name in _HANDING_OVER_CALLS
        if hands_over:
            recording.gaps.append("it works with other threads or processes, as DataParallel does on several GPUs")

    previous: Any = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(previous if callable(previous) else None)
        if hasattr(previous, "enable"):  # This is cProfile, which cannot be put back like a function.
            previous.enable()


def _check_torchscript(recording: Recording) -> None:
    """TorchScript's `tolist` calls no hook at all, so the graph that is running is searched for it."""
    graph: Any = torch.jit.last_executed_optimized_graph()  # type: ignore[attr-defined]
    if graph is not None and graph.findNode("prim::tolist") is not None:
        recording.note_exit("tolist")


def _forget_torchscript() -> None:
    """Run an empty graph, so that another model's is not taken for this one's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated.
        torch.jit.CompilationUnit("def nothing():\n    return 0\n").nothing()
