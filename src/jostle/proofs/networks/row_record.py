"""Work out, for one row of a batch, the marks of what each operation makes."""

from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_map_only

from jostle.proofs.claims import NoProof
from jostle.proofs.networks.builder import Builder
from jostle.proofs.networks.dispatch import name_of
from jostle.proofs.networks.marks import CONSTANT, Marked, Memory
from jostle.proofs.networks.operations import Call, translate
from jostle.proofs.networks.rehearsal import Belongings

_PRECISE = (torch.float32, torch.float64)
_UNFILLED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "resize"}
_FILLED_ALIKE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero"}
_UNKNOWN_ORIGIN = "it uses a tensor of unknown origin, which is no weight and was not seen to be made"
KEPT_STATE = "it keeps state between calls"


class RowRecord:
    """The marks and the network of one row of the batch."""

    def __init__(self, batch: Tensor, row: int, belongings: Belongings) -> None:
        self.builder, self._belongings = Builder(batch[row].numel(), batch.device), belongings
        # A result takes the lowest mark of its sources, so this first reason gives way to any other.
        other_rows = self.builder.unknown("its answer to an input depends on the rest of the batch")
        self.memory = Memory(self.builder.unknown("it resizes a tensor, or reads one as another dtype"))
        self.memory.fill(batch, other_rows)
        self.memory.write(batch[row], self.builder.marks_at(0).view(batch.shape[1:]))

    def read(self, tensor: Tensor) -> Marked:
        if not self.memory.knows(tensor):
            self.memory.fill(tensor, self._first_mark(tensor.untyped_storage()))
        return self.memory.read(tensor)

    def marks_of_result(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | float:
        name = name_of(func)
        if name in _UNFILLED:
            return self.builder.unknown("it uses a tensor that was not seen to be filled")
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self.builder.unknown(f"the operation {name!r} draws at random")
        if func.namespace != "aten":
            return self.builder.unknown(f"the operation {func.name()!r} is not covered")
        if name in _FILLED_ALIKE or (name == "fill" and not isinstance(args[1], Tensor)):
            return CONSTANT
        inputs = {key: value for key, value in kwargs.items() if key != "out"}
        call = Call(name, *tree_map_only(Tensor, self.read, (args, inputs)))
        if all(operand.is_constant for operand in call.operands):
            return CONSTANT
        try:
            return translate(call, self.builder)
        except NoProof as error:
            return self._first_failure(call, str(error))

    def _first_failure(self, call: Call, reason: str) -> float:
        """An earlier step that was not understood is the real reason, so its mark is passed on."""
        marks = [float(operand.marks.min()) for operand in call.operands if operand.marks.numel()]
        return min(marks) if min(marks) < -1 else self.builder.unknown(reason)

    def write(self, tensor: Tensor, marks: Tensor | float) -> None:
        if isinstance(marks, Tensor):
            marks = marks.reshape(tensor.shape)
            if tensor.dtype not in _PRECISE:
                coarse = self.builder.unknown(f"it computes in {tensor.dtype}, whose rounding is too coarse")
                marks = torch.where(marks > 0, coarse, marks)
        self.memory.write(tensor, marks)

    def _first_mark(self, storage: UntypedStorage) -> float:
        if storage in self._belongings.written:
            return self.builder.unknown(KEPT_STATE)
        return CONSTANT if storage in self._belongings.read else self.builder.unknown(_UNKNOWN_ORIGIN)
