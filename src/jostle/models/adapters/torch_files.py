"""Load the files that `torch.export` and TorchScript write."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jostle.errors import InputError
from jostle.models.adapters.batching import in_fixed_batches


class _GraphFile(nn.Module):
    """A saved graph holds devices and constants that `nn.Module.to` alone would not move."""

    _placement: Tensor  # This empty buffer shows the device, also of a graph that has no parameters.

    def _move_to(self, device: torch.device) -> None:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to`, `cuda` and `cpu` all call this."""
        device = fn(self._placement).device
        if device != self._placement.device:
            self._move_to(device)
        apply_to_tensors: Callable[..., Any] = super()._apply
        return apply_to_tensors(fn, recurse)


class Exported(_GraphFile):
    """This runs a `torch.export` file on batches of any size, whichever size it was exported for."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        try:
            program = torch.export.load(path)
        except Exception as error:
            raise InputError(
                f"{path} is a torch.export file that torch {torch.__version__} cannot load. Export it again with this "
                "version, or build the model in a Python file and name it as file.py:name."
            ) from error
        self._program, self.graph = program, program.module()
        first, *others = program.graph_signature.user_inputs
        by_position, _ = program.call_spec.in_spec.unflatten([first, *others])
        self._positional = [name for name in by_position[1:] if isinstance(name, str)]
        example = next(node.meta["val"] for node in program.graph.nodes if node.name == first)
        self.register_buffer("_placement", torch.empty(0, device=example.device), persistent=False)
        size = example.shape[0]
        if isinstance(size, int):
            self.least = self.most = size
        else:
            allowed = program.range_constraints[size.node.expr]
            self.least, self.most = int(allowed.lower), int(min(allowed.upper, 2**31))

    def __reduce__(self) -> tuple[Any, ...]:
        return Exported, (self._path.resolve(),)

    def forward(self, rows: Tensor, /, **extra: Tensor) -> Any:
        reply = in_fixed_batches(self._call_graph, rows, self.least, self.most, extra)
        return tuple(reply) if isinstance(reply, list) else reply  # A list could pass for one row for each input.

    def _call_graph(self, rows: Tensor, /, **extra: Tensor) -> Any:
        """A graph takes each argument by position or by name, as it was given when it was exported."""
        by_position = [extra.pop(name) for name in self._positional if name in extra]
        return self.graph(rows, *by_position, **extra)

    def _move_to(self, device: torch.device) -> None:
        try:
            from torch.export.passes import move_to_device_pass
        except ImportError:
            raise InputError(
                f"torch {torch.__version__} cannot move {self._path} to {device}. Upgrade torch, or export the model "
                "on that device."
            ) from None
        self._program = move_to_device_pass(self._program, device)
        self.graph = self._program.module()


class Scripted(_GraphFile):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path.resolve()
        self.script = _load_script(path, torch.device("cpu"))
        self.register_buffer("_placement", torch.empty(0, dtype=torch.uint8, device="cpu"), persistent=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scripted, (self._path,)

    def forward(self, rows: Tensor, /, **extra: Tensor) -> Any:
        """Arguments go by position where they can, since a recording of the forward pass sees only those."""
        arguments = [rows]
        # The first two are self and the rows.
        for argument in self.script.forward.schema.arguments[2:] if extra else ():
            if argument.name not in extra:
                break
            arguments.append(extra.pop(argument.name))
        return self.script(*arguments, **extra)

    def _move_to(self, device: torch.device) -> None:
        self.script = _load_script(self._path, device)  # A frozen module's weights move only as it is loaded.


def _load_script(path: Path, device: torch.device) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.load")  # It warns that the format is deprecated.
            script = torch.jit.load(path, map_location=device)
    except (RuntimeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{path} is a TorchScript file that cannot be loaded: {reason} If it needs another package's "
            "operators, import that and load it in a Python file: file.py:name."
        ) from error
    script.training = getattr(script, "training", False)  # A frozen module has no such flag.
    return script
