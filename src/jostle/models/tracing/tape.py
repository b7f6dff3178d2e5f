"""Follow the input through a forward pass, whatever the model does to hide that from autograd."""

import operator
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.overrides import TorchFunctionMode

from jostle.models.torch_settings import current_autocast
from jostle.models.tracing import steps
from jostle.models.tracing.node import Kind, TapeNode, leaves, mapped

_SAME_VALUES = {"detach", "detach_", "data", "requires_grad_", "__deepcopy__"}
_COMPARISONS = {"gt", "ge", "lt", "le", "greater", "greater_equal", "less", "less_equal"}
# A later argument lends only its shape or dtype.
_SHAPED_LIKE = {"to", "type_as", "view_as", "reshape_as", "expand_as"}
_CHOICES = {"argmax", "argmin", "topk", "max", "min"}
_FROM_AUTOGRAD = {"grad", "backward"}
_ARITHMETIC = {
    *("float", "double", "half", "bfloat16", "long", "int", "byte", "to", "type", "type_as", "_to_copy"),
    *("add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "neg", "sum", "mean", "cumsum", "where"),
    *("logical_not", "invert", "logical_and", "and", "logical_or", "or", "masked_fill"),
    *("cat", "stack", "view", "reshape", "flatten", "permute", "transpose", "squeeze", "unsqueeze", "contiguous"),
}
_RESEMBLANCE = 0.5  # JPEG and two-bit rounding keep a correlation of over 0.9, and noise has none.


class Tape(TorchFunctionMode):
    def __init__(self, batch: Tensor) -> None:
        super().__init__()
        self.nodes: list[TapeNode] = []
        self._rows, self._batch, self.device = len(batch), batch, batch.device
        self._known: dict[int, tuple[weakref.ref[Tensor], TapeNode | None, int]] = {}
        # Each holds positions, what they rank, and which way.
        self._choices: dict[int, tuple[Tensor, TapeNode, float]] = {}
        self._latest: dict[torch.Size, tuple[TapeNode, Tensor]] = {}
        self._aliases: dict[int, Tensor] = {}  # Writes to a tensor's `.data` do not show in its own version.
        self._argument: Tensor | None = None  # The current call's argument is copied here, if the call may be a step.
        self.input = self._bind(batch, TapeNode(Kind.INPUT))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """TorchScript's operations cannot be seen, so such a module is recorded as one."""
        thread = threading.get_ident()

        def note(module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
            if threading.get_ident() == thread and isinstance(module, torch.jit.ScriptModule):
                dispatch: Callable[..., None] = torch.overrides.handle_torch_function
                dispatch(_scripted, (), module, output, *args)

        eager = getattr(torch.compiler, "set_stance", nullcontext)("force_eager")
        with warnings.catch_warnings(), eager, register_module_forward_hook(note), self:
            warnings.filterwarnings("ignore", ".*global hooks")
            yield

    def node_of(self, tensor: Tensor) -> TapeNode | None:
        reference, node, version = self._known.get(id(tensor), (None, None, 0))
        if reference is None or reference() is not tensor:
            return self._relinked(tensor)
        if (alias := self._aliases.get(id(tensor))) is not None and alias._version and alias.is_set_to(tensor):
            return self.node_of(alias)
        if node is not None and version != tensor._version:  # It was changed through a view.
            return self._bind(tensor, TapeNode(Kind.LINK, args=(node,), value=tensor.detach().clone()))
        return node

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, _name_of(func)
        if func is _scripted:
            return self._record("TorchScript", args[0], self._with_nodes(args[2:]), {}, args[1], in_place=False)
        if name.endswith("_like") or name.startswith("new_"):
            fresh = func(*args, **kwargs)
            if "empty" in name:  # Its memory may have held the input before.
                self._known[id(fresh)] = weakref.ref(fresh), None, 0
            return fresh
        if name == "set" and isinstance(args[1], Tensor) and (assigned := self.node_of(args[1])) is not None:
            func(*args)  # This is `values.data = other`.
            self._bind(args[0], TapeNode(Kind.CALL, "identity", args=(assigned,)))
            return None
        if name == "setitem" and self._is_fill_by_comparison(*args):
            func, name = Tensor.masked_fill_, "masked_fill_"
        followed = 1 if name in _SHAPED_LIKE else len(args)
        linked = (*self._with_nodes(args[:followed], name), *args[followed:])
        named = self._with_nodes({key: value for key, value in kwargs.items() if key not in ("out", "inplace")}, name)
        in_place = name in ("setitem", "iadd", "isub", "imul", "itruediv") or (name.endswith("_") and len(args) > 0)
        if not any(isinstance(leaf, TapeNode) for leaf in leaves((linked, named))):
            result = func(*args, **kwargs)
            if name == "getitem" and isinstance(args[1], Tensor):
                self._record_lookup(args[0], args[1], result)
            if in_place and isinstance(args[0], Tensor):
                self._known.pop(id(args[0]), None)
            return result
        if in_place and isinstance(linked[0], Tensor):
            linked = (linked[0].clone(), *linked[1:])
        version = args[0]._version if args and isinstance(args[0], Tensor) else 0
        self._argument = steps.argument_if_step_is_possible(name, args, kwargs)
        result = func(*args, **kwargs)
        if name == "data":
            self._aliases[id(args[0])] = result
        in_place |= bool(args) and result is args[0] and "inplace" not in kwargs
        if not (args and result is args[0] and result._version == version):
            self._record(name, func, linked, named, args[0] if name == "setitem" else result, in_place)
        return result

    def _is_fill_by_comparison(self, target: Tensor, index: Any, value: Any) -> bool:
        """Return whether an assignment is of the form `target[values > 0] = 1`."""
        is_mask = isinstance(index, Tensor) and index.dtype == torch.bool and index.shape == target.shape
        return is_mask and isinstance(value, int | float) and self.node_of(index) is not None

    def _record(
        self, name: str, func: Callable[..., Any], args: Any, kwargs: dict[str, Any], result: Any, in_place: bool
    ) -> None:
        node = TapeNode(Kind.CALL, name, func, args, kwargs, in_place, current_autocast())
        if not node.parents or name in _FROM_AUTOGRAD:
            return
        if isinstance(result, Tensor):
            self._record_tensor(node, result)
            self._note_choice(node, result)
        elif isinstance(result, list | tuple) and any(isinstance(part, Tensor) for part in result):
            self.nodes.append(node)
            for position, part in enumerate(result):
                if isinstance(part, Tensor):
                    self._record_tensor(TapeNode(Kind.CALL, "item of", operator.getitem, (node, position)), part)
            self._note_choice(node, result[-1])

    def _note_choice(self, node: TapeNode, positions: Any) -> None:
        source = node.args[0]
        if (
            node.name in _CHOICES
            and isinstance(source, TapeNode)
            and len(source.shape) == 2
            and torch.is_tensor(positions)
        ):
            lowest = "min" in node.name or node.kwargs.get("largest") is False or False in node.args[3:4]
            self._choices[id(positions)] = positions, source, -1.0 if lowest else 1.0

    def _record_lookup(self, table: Tensor, positions: Tensor, result: Tensor) -> None:
        """Record that rows were picked by rank, as the labels of nearest neighbours or the words of a codebook are."""
        _, source, sign = self._choices.get(id(positions), (None, None, 0))
        if source is not None and result.is_floating_point() and table.ndim == 2 and len(table) == source.shape[1]:
            self._bind(result, TapeNode(Kind.LOOKUP, args=(source, table), value=result.detach().clone(), slope=sign))

    def _record_tensor(self, node: TapeNode, result: Tensor) -> None:
        plain_name = node.name.rstrip("_")
        if plain_name in _COMPARISONS and not any(parent.discrete for parent in node.parents):
            node.kind, node.value = Kind.COMPARISON, result.detach().clone()
        elif not _holds_fractions(result):
            if plain_name not in _ARITHMETIC or not all(parent.discrete for parent in node.parents):
                self._known.pop(id(result), None)
                return
        elif self._argument is not None:
            steps.mark_if_step(node, self._argument, result)
        elif node.name in _SAME_VALUES:
            node = TapeNode(Kind.CALL, "identity", args=node.args[:1])
        self._bind(result, node)

    def _with_nodes(self, tree: Any, name: str = "") -> Any:
        def linked(leaf: Any) -> Any:
            node = self.node_of(leaf) if isinstance(leaf, Tensor) else None
            if node is not None and node.discrete and name.rstrip("_") not in _ARITHMETIC:
                return leaf  # A comparison that serves as an index or a mask is replayed as it came out.
            return leaf if node is None else node

        return mapped(linked, tree)

    def _bind(self, tensor: Tensor, node: TapeNode) -> TapeNode:
        node.shape, node.dtype, node.discrete = tensor.shape, tensor.dtype, not _holds_fractions(tensor)
        if node.value is None and tensor.ndim in (2, 3) and tensor.is_floating_point():
            node.value = tensor.detach()
        self.nodes.append(node)
        self._aliases.pop(id(tensor), None)
        self._known[id(tensor)] = weakref.ref(tensor), node, tensor._version
        if tensor.is_floating_point() and tensor.shape[:1] == (self._rows,):
            self._latest[tensor.shape] = node, tensor
        return node

    def _relinked(self, tensor: Tensor) -> TapeNode | None:
        """Treat a tensor of unknown origin that resembles a recorded one as a function of it."""
        if isinstance(tensor, nn.Parameter) or not tensor.is_floating_point() or tensor.shape not in self._latest:
            return None
        sources = [self._latest[tensor.shape]]
        if tensor.shape == self._batch.shape:
            sources.append((self.input, self._batch))
        for source, values in sources:
            if (slope := _slope_if_alike(tensor.detach(), values.detach())) is not None:
                value, argument = tensor.detach().clone(), values.detach().clone()
                return self._bind(
                    tensor, TapeNode(Kind.LINK, args=(source,), value=value, argument=argument, slope=slope)
                )
        self._known[id(tensor)] = weakref.ref(tensor), None, 0
        return None


def _scripted() -> None:
    """This stands for a TorchScript call, so that the call is recorded while the tape itself is off."""


def _name_of(func: Callable[..., Any]) -> str:
    name = str(getattr(func, "__name__", ""))
    if name == "__get__":  # It is a property.
        return str(getattr(getattr(func, "__self__", None), "__name__", name))
    name = name.partition(".")[0]  # An exported graph's operators have names such as round.default.
    return name[2:-2] if name.startswith("__") and name != "__deepcopy__" else name


def _holds_fractions(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_quantized or tensor.is_complex()


def _slope_if_alike(found: Tensor, source: Tensor) -> float | None:
    """Over a batch, only what differs from input to input counts, so that a constant image resembles nothing."""
    one, other = (values.float().nan_to_num(0, 0, 0) for values in (found, source.to(found.device)))
    one, other = (values - (values.mean(0) if len(values) > 1 else values.mean()) for values in (one, other))
    covariance, spread = float((one * other).sum()), float(one.norm() * other.norm())
    return covariance / float(other.square().sum()) if abs(covariance) > _RESEMBLANCE * spread > 0 else None
