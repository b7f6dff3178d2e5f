"""Use the caller's model and global state, and leave them as they were found, also beside other threads."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from jostle.models.card import unwrapped
from jostle.models.torch_settings import own_settings

Restore = Callable[[], None]

_LOCK = threading.Lock()
_BORROWERS: Counter[Hashable] = Counter()
_RESTORES: dict[Hashable, Restore] = {}


@contextmanager
def _shared(things: dict[Hashable, Callable[[], Restore]]) -> Iterator[None]:
    """The first borrower of each thing takes it over, and the last one gives it back."""
    with _LOCK:
        for key, take_over in things.items():
            if not _BORROWERS[key]:
                _RESTORES[key] = take_over()
            _BORROWERS[key] += 1
    try:
        yield
    finally:
        with _LOCK:
            for key in things:
                _BORROWERS[key] -= 1
                if not _BORROWERS[key]:
                    del _BORROWERS[key]
                    _RESTORES.pop(key)()


def _modules(models: tuple[Any, ...]) -> list[nn.Module]:
    return [model for model in map(unwrapped, models) if isinstance(model, nn.Module)]


@contextmanager
def in_eval_mode(*models: Any) -> Iterator[None]:
    """Set the flags one by one, since `train()` would lose a mixture of modes, and exported modules refuse it."""

    def switch(part: nn.Module) -> Callable[[], Restore]:
        def take_over() -> Restore:
            flag, part.training = part.training, False
            return lambda: setattr(part, "training", flag)

        return take_over

    with _shared({id(part): switch(part) for model in _modules(models) for part in model.modules()}):
        yield


@contextmanager
def with_buffers_kept(*models: Any) -> Iterator[None]:
    """Restore the buffers of modules in training mode afterwards, since batch norm would learn from the attack."""
    learning = [part for model in _modules(models) for part in model.modules() if part.training]
    before = [(buffer, buffer.clone()) for part in learning for buffer in part.buffers(recurse=False)]
    try:
        yield
    finally:
        for buffer, values in before:
            buffer.data.copy_(values)  # Autograd must not see this, since the caller's backward pass may be pending.


def layers_in_training_mode(model: Any) -> list[str]:
    """Return the kinds of layer whose answers eval mode would change."""
    kinds = {type(part).__name__ for module in _modules((model,)) for part in module.modules() if part.training}
    return sorted(kind for kind in kinds if any(word in kind for word in ("Drop", "BatchNorm", "Noise", "Stochastic")))


def _keep_generators(gpus: list[torch.device]) -> Restore:
    stack = ExitStack()
    stack.enter_context(torch.random.fork_rng(gpus))
    stack.callback(np.random.set_state, np.random.get_state())
    return stack.close


@contextmanager
def own_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, for a model that draws from them, then put them back."""
    gpus = [device] if device.type == "cuda" else []
    with _shared({"generators": lambda: _keep_generators(gpus)}), ExitStack() as stack:
        stack.callback(_keep_generators(gpus))  # One seeding may be inside another.
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        np.random.seed(seed % 2**32)
        yield


@contextmanager
def own_autograd() -> Iterator[None]:
    """Use jostle's own settings, with gradients that are off but can be turned on, whatever mode the caller is in."""
    with own_settings(), torch.inference_mode(False), torch.no_grad():
        yield


@contextmanager
def session(model: Any, surrogates: list[Any], keep_mode: bool, seed: int, device: torch.device) -> Iterator[None]:
    """Set the mode, autograd and the seed for some calls to a model, and restore them afterwards."""
    mode = with_buffers_kept(model) if keep_mode else in_eval_mode(model)
    with own_autograd(), mode, in_eval_mode(*surrogates), own_randomness(seed, device):
        yield
