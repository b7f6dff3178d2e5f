"""Record a forward pass, and note whatever could make the record incomplete."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from jostle.proofs.claims import NoProof
from jostle.proofs.networks.builder import Builder, RowNetwork
from jostle.proofs.networks.dispatch import DispatchWatcher, is_plain, name_of, tensors_in, written_by
from jostle.proofs.networks.marks import CONSTANT, Marked, Memory
from jostle.proofs.networks.operations import Call, translate
from jostle.proofs.networks.rehearsal import Belongings

_BLIND_TO_VALUES = {"is_pinned", "_assert_tensor_metadata", "is_same_size"}
_PRECISE = (torch.float32, torch.float64)
_UNFILLED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "resize"}
_FILLED_ALIKE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero"}
_UNKNOWN_ORIGIN = "it uses a tensor of unknown origin, which is no weight and was not seen to be made"
_KEPT_STATE = "it keeps state between calls"


class RowRecord:
    """This works out the marks and the network of one row of the batch."""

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
            return self.builder.unknown(_KEPT_STATE)
        return CONSTANT if storage in self._belongings.read else self.builder.unknown(_UNKNOWN_ORIGIN)


class Recording(DispatchWatcher):
    """A recording builds the networks of some rows of a batch while the model answers it."""

    def __init__(self, batch: Tensor, rows: list[int], belongings: Belongings) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.gaps: list[str] = []  # Each is a reason why the record may not hold all that the model does.
        self.on_operation: Callable[[list[Tensor]], None] = lambda arguments: None
        self._rows = {row: RowRecord(batch, row, belongings) for row in rows}
        self._belongings, self._made = belongings, WeakSet[UntypedStorage]()

    def varies(self, tensor: Tensor) -> bool:
        """Return whether the tensor may hold anything but constants."""
        return not is_plain(tensor) or not next(iter(self._rows.values())).read(tensor).is_constant

    def paused(self) -> AbstractContextManager[Any]:
        """Return a context whose operations are not recorded."""
        context: AbstractContextManager[Any] = _disable_current_modes()
        return context

    def note_exit(self, name: str) -> None:
        self.gaps.append(f"the forward pass takes values out of torch, or decides by them ({name})")

    def networks(self, scores: Tensor) -> list[RowNetwork]:
        """Return each row's network, or raise NoProof if the record is incomplete."""
        if self.gaps:
            raise NoProof(self.gaps[0])
        return [row.builder.finished(row.read(scores)[number]) for number, row in self._rows.items()]

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = tensors_in((args, kwargs))
        self.on_operation(arguments)
        self._require_plain(arguments)
        if self.gaps:
            return func(*args, **kwargs)
        if name_of(func) == "lift_fresh":  # This is how `torch.tensor` and `torch.from_numpy` hand over Python's data.
            self._note_made(args[0])
        if func.is_view or (torch.Tag.inplace_view in func.tags and "resize" not in func.name()):
            return func(*args, **kwargs)

        # The marks are worked out first, since the operation may overwrite its arguments.
        marks = [row.marks_of_result(func, args, kwargs) for row in self._rows.values()]
        reads_variables = any(map(self.varies, arguments))
        if torch.Tag.dynamic_output_shape in func.tags and self._shape_may_vary(func, args, arguments):
            self.note_exit(name_of(func))
        result = func(*args, **kwargs)
        if reads_variables and not _holds_only_tensors(result) and name_of(func) not in _BLIND_TO_VALUES:
            self.note_exit("item" if name_of(func) == "_local_scalar_dense" else name_of(func))
        self._require_plain(tensors_in(result))
        if not self.gaps:
            self._store(func, marks, written_by(func, args, kwargs), arguments, tensors_in(result))
        return result

    def _store(
        self,
        func: Any,
        marks: list[Tensor | float],
        written: list[Tensor],
        arguments: list[Tensor],
        results: list[Tensor],
    ) -> None:
        for tensor in written:
            self._require_private(tensor)
        given = {tensor.untyped_storage() for tensor in arguments}
        fresh = [tensor for tensor in results if tensor.untyped_storage() not in given]
        for tensor in fresh:
            self._note_made(tensor)
        for row, of_first in zip(self._rows.values(), marks):
            for number, tensor in enumerate([*written, *fresh]):
                if number and isinstance(of_first, Tensor):
                    row.write(tensor, row.builder.unknown(f"this use of {name_of(func)!r} is not covered"))
                else:
                    row.read(tensor)
                    row.write(tensor, of_first)

    def _shape_may_vary(self, func: Any, args: tuple[Any, ...], arguments: list[Tensor]) -> bool:
        deciding = tensors_in(args[1:]) if name_of(func) == "index" else arguments
        return any(map(self.varies, deciding))

    def _note_made(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage in self._belongings.read:
            return
        self._made.add(storage)
        for row in self._rows.values():
            if not row.memory.knows(tensor):
                row.memory.fill(tensor, CONSTANT)

    def _require_plain(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if not is_plain(tensor):
                self.gaps.append(f"it uses a {type(tensor).__name__} of {tensor.dtype} in the layout {tensor.layout}")

    def _require_private(self, written: Tensor) -> None:
        """Torch does not resize memory that it shares with numpy or DLPack, which could read it unseen."""
        storage = written.untyped_storage()
        if not storage.resizable():
            self.gaps.append("it writes to memory that is shared with another library")
        elif storage not in self._made and storage not in self._belongings.written:
            self.gaps.append(_KEPT_STATE)


def _holds_only_tensors(result: Any) -> bool:
    return result is not None and all(isinstance(leaf, Tensor | None) for leaf in tree_leaves(result))
