"""Name a model and fingerprint all that it holds, alike in every process and after saving and loading.

Weights alone do not identify a model. A tree has none, and a module's answers also depend on its plain attributes and
on its code.
"""

import dis
import enum
import functools
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jostle.fingerprint import Fingerprint
from jostle.models.adapters.estimators.estimator import Estimator, is_estimator
from jostle.models.adapters.onnx.model import Onnx
from jostle.models.adapters.served.endpoint import Endpoint
from jostle.models.card import card_of, unwrapped
from jostle.models.identity.native import NativeContent, native_content

# The code of these packages only computes, so it is known by its name. All other code is read.
_LIBRARIES = frozenset(
    {"torch", "torchvision", "timm", "transformers", "einops", "numpy", "scipy", "pandas", "jostle"}
    | {"sklearn", "_loss", "xgboost", "lightgbm", "catboost"}
    | {"builtins", "abc", "collections", "copyreg", "functools", "itertools", "math", "operator", "_operator", "typing"}
)
# Other packages' objects, such as configurations and handles, may differ between two copies of a model. So they count
# with the code, where a difference is a doubt and not a sign of another model.
_HOLD_FITTED_VALUES = frozenset({"numpy", "scipy", "pandas", "sklearn", "_loss"})
_READS_THE_WORLD = frozenset({"open", "input", "eval", "exec", "globals", "__import__"})

# These attributes of libraries' objects differ between two copies of a model, and no answer depends on them.
_INCIDENTAL = frozenset(
    {"n_jobs", "verbose", "memory", "cv_results_", "refit_time_", "_sklearn_version", "_stop_words_id"}
    | {"_tree"}  # The index of nearest neighbours counts its queries, and its points are kept beside it.
    | {"card", "_path", "_program"}  # The adapters keep these beside the model that they have loaded.
    | {"name_or_path", "_name_or_path"}
)
_COMMON_TO_ALL_MODULES = frozenset(vars(nn.Module()))
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...), torch.dtype, np.dtype)
_NO_PART_OF_A_MODEL = (torch.device, torch.Generator, np.random.RandomState, np.random.Generator)


@dataclass(frozen=True)
class ModelContent:
    """This holds the fingerprints of a model whose content can be read."""

    values: dict[str, str]  # These cover its tensors, arrays and plain values, under names such as "Net.temperature".
    code: str  # This covers its code and all that the code refers to. It is empty if some of that cannot be read.

    def differences(self, other: "ModelContent") -> set[str]:
        """Return the names of the values that both have, and that differ."""
        return {name for name in self.values.keys() & other.values.keys() if self.values[name] != other.values[name]}

    def is_surely(self, other: "ModelContent | None") -> bool:
        """Return true if both were read in full, and are the same."""
        return bool(self.code) and self == other


def content_of(model: Any) -> ModelContent | None:
    """Return None for a model that can only be called, such as a function or a server."""
    model = unwrapped(model)
    return _Reader().content(model) if _can_be_read(model) else None


def fingerprint_of(value: Any) -> str:
    """Return one fingerprint of as much of any value as can be read."""
    reader, fingerprint = _Reader(), Fingerprint()
    reader.read(value, fingerprint)
    reader.read_code(fingerprint)
    return str(Fingerprint(str(fingerprint), reader.values()))


def _can_be_read(model: Any) -> bool:
    if isinstance(model, functools.partial):
        return any(map(_can_be_read, [model.func, *model.args, *model.keywords.values()]))
    if isinstance(model, types.MethodType):
        return _can_be_read(model.__self__)
    # Some methods, such as a scikit-learn pipeline's, come as functions that wrap the bound method.
    if isinstance(model, types.FunctionType):
        return isinstance(wrapped := getattr(model, "__wrapped__", None), types.MethodType) and _can_be_read(wrapped)
    return isinstance(model, nn.Module | Estimator | Onnx) or is_estimator(model)


class _Reader:
    """A reader walks through a model's values, and then through the code and the other objects that it met."""

    def __init__(self) -> None:
        self._named: defaultdict[str, Fingerprint] = defaultdict(Fingerprint)
        self._for_later: deque[Any] = deque()
        self._met: dict[int, tuple[int, Any]] = {}  # It holds each object, so that no other is given the same id.
        self._enclosing: set[int] = set()
        self._complete = True
        self._reading_code = False

    def content(self, model: Any) -> ModelContent:
        code = Fingerprint()
        self.read(model, self._named["structure"])
        values = self.values()
        self.read_code(code)
        return ModelContent(values, str(code) if self._complete else "")

    def values(self) -> dict[str, str]:
        return {name: str(fingerprint) for name, fingerprint in sorted(self._named.items())}

    def read(self, value: Any, into: Fingerprint) -> None:
        if id(value) in self._enclosing:
            into.add("a cycle")
            return
        self._enclosing.add(id(value))
        self._or_incomplete(self._read_value, value, into)
        self._enclosing.remove(id(value))

    def read_code(self, into: Fingerprint) -> None:
        self._reading_code = True
        while self._for_later and self._complete:
            value = self._for_later.popleft()
            if self._is_new(value, into):
                self._or_incomplete(self._read_code, value, into)

    def _or_incomplete(self, read: Callable[[Any, Fingerprint], None], value: Any, into: Fingerprint) -> None:
        try:
            read(value, into)
        except Exception:  # A foreign object may raise anything when it is asked for its state.
            self._complete = False

    def _is_new(self, value: Any, into: Fingerprint) -> bool:
        """Return true the first time that an object is met. After that, only note which one it is."""
        if isinstance(value, str | list):
            return True
        if id(value) in self._met:
            into.add("again", self._met[id(value)][0])
            return False
        self._met[id(value)] = len(self._met), value
        return True

    def _read_value(self, value: Any, into: Fingerprint) -> None:
        if isinstance(value, np.generic | enum.Enum):
            self.read(value.item() if isinstance(value, np.generic) else value.value, into)
        elif isinstance(value, _PLAIN):
            into.add(value, ",")
        elif isinstance(value, _NO_PART_OF_A_MODEL):
            pass
        elif isinstance(value, Tensor):
            dense = value.dequantize() if value.is_quantized else value.to_dense()
            into.add(dense.dtype, tuple(dense.shape), dense)
        elif isinstance(value, np.ndarray):
            self._read_array(value, into)
        elif isinstance(value, nn.Module):
            self._read_module(value, into)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            self._read_container(value, into)
        elif isinstance(value, functools.partial):
            self.read([value.func, value.args, value.keywords], into)
        elif isinstance(value, types.MethodType):
            self.read([value.__self__, value.__name__, value.__func__], into)
        elif isinstance(value, types.FunctionType) and _can_be_read(value):
            self.read(vars(value)["__wrapped__"], into)
            self._for_later.append(value)
        else:
            self._read_object(value, into)

    def _read_array(self, array: Any, into: Fingerprint) -> None:
        into.add(array.shape)
        if array.dtype.names:  # The padding between the fields of a tree's nodes holds whatever was in memory.
            self.read({name: array[name] for name in array.dtype.names}, into)
        elif array.dtype.hasobject or array.dtype.kind == "U":
            self.read(array.ravel().tolist(), into)
        else:
            into.add(array.dtype.str, array.tobytes())

    def _read_container(self, container: Any, into: Fingerprint) -> None:
        if not _is_from_library(type(container)):
            self._for_later += [type(container), [getattr(container, "__dict__", None)]]
        items = container
        if isinstance(container, OrderedDict):
            items = container.items()
        elif isinstance(container, dict):
            items = sorted(container.items(), key=lambda item: str(item[0]))
        elif isinstance(container, set | frozenset):
            items = sorted(container, key=str)
        into.add(len(container), "items")
        for item in items:
            self.read(item, into)

    def _read_module(self, module: nn.Module, into: Fingerprint) -> None:
        if not self._is_new(module, into):
            return
        if isinstance(module, torch.jit.ScriptModule):
            self._read_object(module, into)
            return
        attributes = {name: value for name, value in vars(module).items() if name not in _COMMON_TO_ALL_MODULES}
        if isinstance(module, torch.fx.GraphModule):
            self._for_later.append(module.code)
            attributes = {name: value for name, value in attributes.items() if isinstance(value, Tensor)}
        else:
            self._for_later.append([*module._forward_pre_hooks.values(), *module._forward_hooks.values()])
        self._read_attributes(module, {**attributes, **module._parameters, **module._buffers}, into)
        self.read(list(module._modules.items()), into)

    def _read_attributes(self, owner: Any, attributes: Mapping[str, Any], into: Fingerprint) -> None:
        kind = type(owner)
        incidental = _INCIDENTAL if _is_from_library(kind) else ()
        into.add(kind.__name__)
        self._for_later.append(kind)
        for name in sorted(attributes.keys() - incidental):
            fingerprint = into if self._reading_code else self._named[f"{kind.__name__}.{name}"]
            fingerprint.add(name)
            self.read(attributes[name], fingerprint)

    def _read_object(self, value: Any, into: Fingerprint) -> None:
        if isinstance(value, Onnx):
            into.add(value.card.identity)
        elif isinstance(value, weakref.ref):
            self._for_later.append([value()])
        elif isinstance(value, Endpoint):
            self._complete = False
        elif isinstance(value, Estimator):
            self.read(value.fitted, into)
        elif isinstance(value, type | types.ModuleType) or hasattr(value, "__qualname__"):
            self._for_later.append(value)
        elif native := native_content(value):
            self._read_native(value, native, into)
        elif hasattr(value, "__dict__") and (is_estimator(value) or hasattr(value, "get_params")):
            self._read_attributes(value, vars(value), into)
        elif _package(type(value).__module__) in _HOLD_FITTED_VALUES:
            self._read_state(value, into)
        else:
            self._for_later.append(value)

    def _read_native(self, value: Any, native: NativeContent, into: Fingerprint) -> None:
        self.read(native.values, into)
        self._for_later += [type(value), native.code]

    def _read_state(self, value: Any, into: Fingerprint) -> None:
        """Read what pickle would save of an object, which is the only way into one that is compiled."""
        into.add(type(value).__name__)
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):  # It names a constant, such as pandas.NA.
            into.add(reduced)
            return
        for part in reduced[1:]:
            if isinstance(part, dict) and _is_from_library(type(value)):
                part = {name: one for name, one in part.items() if name not in _INCIDENTAL}
            self.read(list(part) if isinstance(part, Iterator) else part, into)

    def _read_code(self, value: Any, into: Fingerprint) -> None:
        if isinstance(value, str | list):
            self.read(value, into)
        elif isinstance(value, types.ModuleType):
            self._complete &= _package(value.__name__) in _LIBRARIES
            into.add(value.__name__)
        elif hasattr(value, "__qualname__") and _is_from_library(value):
            into.add(value.__qualname__)
            self._read_what_it_wraps(value, into)
        elif isinstance(value, types.FunctionType):
            self._read_function(value, into)
        elif isinstance(value, type):
            self._read_class(value, into)
        elif hasattr(value, "__qualname__"):  # This is compiled code of another package.
            self._complete = False
        else:
            self._for_later.append(type(value))
            if not _is_from_library(type(value)):  # It may leave some of them out of what it pickles.
                self.read(getattr(value, "__dict__", None), into)
            self._read_state(value, into)

    def _read_what_it_wraps(self, function: Any, into: Fingerprint) -> None:
        """A library's decorator may hold the user's function, and a compiled method holds its object."""
        self.read([getattr(function, name, None) for name in ("__wrapped__", "__self__")], into)

    def _read_class(self, kind: type, into: Fingerprint) -> None:
        self.read(kind.__bases__, into)
        for name, member in sorted(vars(kind).items()):
            if isinstance(member, property | functools.cached_property):
                member = member.fget if isinstance(member, property) else member.func
            member = getattr(member, "__func__", member)
            is_bookkeeping = name.startswith(("__", "_abc_")) and not callable(member)
            # What a constructor did shows in the attributes.
            if not is_bookkeeping and name not in ("__init__", "__repr__"):
                self.read([name, member], into)

    def _read_function(self, function: types.FunctionType, into: Fingerprint) -> None:
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        self.read([function.__defaults__, function.__kwdefaults__, enclosed], into)
        for instruction in _instructions(function.__code__):
            name = instruction.argval
            self.read([instruction.opname, None if isinstance(name, types.CodeType) else name], into)
            if instruction.opname == "IMPORT_NAME":
                self._complete &= _package(name) in _LIBRARIES
            elif instruction.opname == "LOAD_GLOBAL":
                self._complete &= name not in _READS_THE_WORLD
                self.read(function.__globals__.get(name), into)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of the code, and of the functions that are defined in it."""
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)


def _is_from_library(named: Any) -> bool:
    """Return true for a class or function of one of the libraries."""
    if isinstance(named, types.FunctionType):  # A decorator copies `__module__` from the function that it wraps.
        return _package(named.__globals__.get("__name__", "")) in _LIBRARIES
    named = getattr(named, "__objclass__", named)  # A compiled method knows only its class.
    return _package(getattr(named, "__module__", None) or type(named).__module__) in _LIBRARIES


def _package(module: str) -> str:
    return module.partition(".")[0]


def name_of(model: Any) -> str:
    model = unwrapped(model)
    return card_of(model).name or str(getattr(model, "__name__", type(model).__name__))


def identity_of(model: Any) -> str:
    """Fingerprint the weights. Return "" for a model that can only be called, which a resume knows by its answers."""
    model = unwrapped(model)
    if not isinstance(model, nn.Module):
        return card_of(model).identity
    weights = [value for value in model.state_dict().values() if isinstance(value, Tensor)]
    return str(Fingerprint([type(part).__name__ for part in model.modules()], *weights))
