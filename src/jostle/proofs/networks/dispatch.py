"""Watch torch's dispatcher, through which Python and TorchScript alike send their operations."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def is_plain(tensor: Tensor) -> bool:
    """Return whether the tensor's values are just what its storage holds."""
    unusual = tensor.is_quantized or tensor.is_nested or tensor.is_neg() or tensor.is_conj()
    return type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided and not unusual


class DispatchWatcher(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            # Under inference mode, operations arrive before they have been taken apart into basic ones.
            if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
                with self:
                    return func.decompose(*args, **kwargs or {})
            return self.run(func, args, kwargs or {})

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def name_of(func: Any) -> str:
    """Return the name of the operation's form that does not work in place."""
    return str(func.overloadpacket.__name__).removesuffix("_")


def written_by(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    parameters = func._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args)) | kwargs
    return tensors_in([given.get(one.name) for one in parameters if one.alias_info and one.alias_info.is_write])
