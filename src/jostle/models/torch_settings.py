"""Apply the caller's autocast, default dtype and default device to the model, and not to jostle's arithmetic."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import torch

_AUTOCAST_DEVICES = ("cpu", "cuda", "xpu")

Autocast = tuple[tuple[str, torch.dtype], ...]  # These are the kinds of device on which it is on, each with its dtype.


@dataclass(frozen=True)
class _Settings:
    """The defaults are torch's own, which jostle's arithmetic is written for."""

    autocast: Autocast = ()
    dtype: torch.dtype = torch.float32
    device: torch.device = torch.device("cpu")  # noqa: RUF009


_PLAIN = _Settings()
# This holds the caller's settings while jostle's own are in their place, and otherwise None.
_SET_ASIDE: ContextVar[_Settings | None] = ContextVar("settings of jostle's caller", default=None)
# All threads share torch's default dtype, so calls that have to change it take turns.
_DTYPE_TURN = threading.RLock()
_COUNT_LOCK = threading.Lock()
_calls_taking_turns = 0


@contextmanager
def own_settings() -> Iterator[None]:
    """Run jostle's own code with no autocast, and with float32 and the CPU as the defaults."""
    if _SET_ASIDE.get() is not None:
        yield
        return
    with _turn_with_the_dtype():
        callers = _current_settings()
        with _switched(callers, _PLAIN, set_aside=callers):
            yield


@contextmanager
def callers_settings(*, autocast: bool = True) -> Iterator[None]:
    """Run the caller's code, such as the model, under the settings that jostle was called with.

    A backward pass goes without `autocast`, as torch's documentation asks.
    """
    callers = _SET_ASIDE.get()
    if callers is None:
        yield
        return
    with _switched(_PLAIN, callers if autocast else replace(callers, autocast=()), set_aside=None):
        yield


def current_autocast() -> Autocast:
    kinds = [kind for kind in _AUTOCAST_DEVICES if torch.is_autocast_enabled(kind)]
    return tuple((kind, torch.get_autocast_dtype(kind)) for kind in kinds)


def under_autocast(autocast: Autocast) -> ExitStack:
    """Turn autocast on, until the stack that is returned is closed."""
    stack = ExitStack()
    for kind, dtype in autocast:
        # Weights that were cast without a gradient must not be left in the cache for the caller's training step.
        stack.enter_context(torch.autocast(kind, dtype, cache_enabled=False))
    return stack


def _current_settings() -> _Settings:
    # A new tensor also shows a `with torch.device(...)` block, which get_default_device misses in older versions.
    return _Settings(current_autocast(), torch.get_default_dtype(), torch.empty(0).device)


@contextmanager
def _turn_with_the_dtype() -> Iterator[None]:
    """Wait for any other thread's call that has changed the default dtype. With float32, nobody ever waits."""
    global _calls_taking_turns
    with _COUNT_LOCK:
        # While another call has its turn, float32 may be that call's doing.
        takes_turns = _calls_taking_turns > 0 or torch.get_default_dtype() != _PLAIN.dtype
        _calls_taking_turns += takes_turns
    try:
        with _DTYPE_TURN if takes_turns else nullcontext():
            yield
    finally:
        with _COUNT_LOCK:
            _calls_taking_turns -= takes_turns


@contextmanager
def _switched(present: _Settings, wanted: _Settings, set_aside: _Settings | None) -> Iterator[None]:
    """Change only the settings that differ, so that a caller with the usual ones pays nothing."""
    with ExitStack() as stack:
        stack.callback(_SET_ASIDE.reset, _SET_ASIDE.set(set_aside))
        for kind, _ in present.autocast:
            stack.enter_context(torch.autocast(kind, enabled=False))
        stack.enter_context(under_autocast(wanted.autocast))
        if wanted.dtype != present.dtype:
            stack.callback(torch.set_default_dtype, present.dtype)
            torch.set_default_dtype(wanted.dtype)
        if wanted.device != present.device:
            stack.enter_context(wanted.device)
        yield


def uncompiled() -> AbstractContextManager[Any]:
    """Run compiled functions as plain Python. If the compiler is not loaded there are none, and loading it is slow."""
    if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
        stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
        return stance
    return nullcontext()
