"""Run a first forward pass, to tell the model's weights from its state and from tensors of unknown origin."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode

from jostle.proofs.networks.dispatch import DispatchWatcher, is_plain, tensors_in, written_by


@dataclass
class Belongings:
    """This is the memory that a model held before a forward pass, and used in it."""

    read: WeakSet[UntypedStorage] = field(default_factory=WeakSet)
    written: WeakSet[UntypedStorage] = field(default_factory=WeakSet)


class Rehearsal(DispatchWatcher):
    """A rehearsal finds the model's weights, which are the tensors that it reads, and neither makes nor changes.

    What is handed in from elsewhere is new in each pass, so a later pass does not find it among them.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.belongings = Belongings()
        self._made = WeakSet[UntypedStorage]()

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.note_read(tensors_in((args, kwargs)))
        self.belongings.written.update(self._older(written_by(func, args, kwargs)))
        result = func(*args, **kwargs)
        self._made.update(one for one in self._older(tensors_in(result)) if one not in self.belongings.read)
        return result

    def note_read(self, tensors: list[Tensor]) -> None:
        self.belongings.read.update(self._older(tensors))

    def _older(self, tensors: list[Tensor]) -> list[UntypedStorage]:
        storages = [tensor.untyped_storage() for tensor in tensors if is_plain(tensor)]
        return [storage for storage in storages if storage not in self._made]


class RehearsedMethods(TorchFunctionMode):
    """This shows a rehearsal the weights that never reach the dispatcher, such as a shape read by `tolist`."""

    def __init__(self, rehearsal: Rehearsal) -> None:
        super().__init__()
        self._rehearsal = rehearsal

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._rehearsal.note_read(tensors_in((args, kwargs)))
        return func(*args, **kwargs or {})
