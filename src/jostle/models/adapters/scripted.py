"""A TorchScript file."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jostle.errors import InputError


class Scripted(nn.Module):
    _placement: Tensor  # empty: it tells the device, also of a frozen module, which has no parameters

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path.resolve()
        self.script = _load(path, torch.device("cpu"))
        self.register_buffer("_placement", torch.empty(0, dtype=torch.uint8, device="cpu"), persistent=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scripted, (self._path,)

    def forward(self, rows: Tensor, /, **extra: Tensor) -> Any:
        """Arguments go by position where they can, since a recording of the forward pass sees only those."""
        arguments = [rows]
        for argument in self.script.forward.schema.arguments[2:] if extra else ():  # after self and the rows
            if argument.name not in extra:
                break
            arguments.append(extra.pop(argument.name))
        return self.script(*arguments, **extra)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to`, `cuda` and `cpu` all come here. Constants, such as a frozen module's weights, move only on loading."""
        device = fn(self._placement).device
        if device != self._placement.device:
            self.script = _load(self._path, device)
        apply_to_tensors: Callable[..., Any] = super()._apply
        return apply_to_tensors(fn, recurse)


def _load(path: Path, device: torch.device) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.load")  # that the format is deprecated
            script = torch.jit.load(path, map_location=device)
    except (RuntimeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{path} is a TorchScript file that cannot be loaded: {reason} If it needs another package's "
            "operators, import that and load it in a Python file: file.py:name."
        ) from error
    script.training = getattr(script, "training", False)  # a frozen module has no such flag
    return script
