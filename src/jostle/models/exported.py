"""A `torch.export` file, whichever batch sizes it was exported for."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jostle.errors import InputError
from jostle.models.fixed_batch import in_fixed_batches


class Exported(nn.Module):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        try:
            program = torch.export.load(path)
        except Exception as error:
            raise InputError(
                f"{path} is not a torch.export file ({error}). Write one with torch.export.save, or build the model "
                "in a Python file and name it as file.py:name."
            ) from error
        self.graph = program.module()
        first = program.graph_signature.user_inputs[0]
        size = next(node.meta["val"].shape[0] for node in program.graph.nodes if node.name == first)
        if isinstance(size, int):
            self.least = self.most = size
        else:
            allowed = program.range_constraints[size.node.expr]
            self.least, self.most = int(allowed.lower), int(min(allowed.upper, 2**31))

    def __reduce__(self) -> tuple[Any, ...]:
        return Exported, (self._path.resolve(),)

    def forward(self, rows: Tensor) -> Tensor:
        return in_fixed_batches(self.graph, rows, self.least, self.most)
