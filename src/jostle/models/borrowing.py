"""Use the caller's model and global state, and leave them as they were found."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from jostle.models.card import unwrapped


@contextmanager
def in_eval_mode(*models: Any) -> Iterator[None]:
    """Flags are set one by one: `train()` would lose a mixture, and exported modules refuse it."""
    modules = [model for model in map(unwrapped, models) if isinstance(model, nn.Module)]
    flags = {part: part.training for model in modules for part in model.modules()}
    try:
        for part in flags:
            part.training = False
        yield
    finally:
        for part, flag in flags.items():
            part.training = flag


@contextmanager
def own_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, for a model that draws from them, then put them back."""
    on_gpu = [device] if device.type == "cuda" else []
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(on_gpu):
            torch.default_generator.manual_seed(seed)
            for gpu in on_gpu:
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        np.random.set_state(numpy_state)


@contextmanager
def own_autograd() -> Iterator[None]:
    """Gradients are off, but can be turned on, whatever mode the caller is in."""
    with torch.inference_mode(False), torch.no_grad():
        yield
