"""Provide stand-ins for the Python objects that a checkpoint holds beside its weights.

`weights_only` refuses a file that names any class that it does not know. Each such class is replaced by one from here,
which keeps the object's plain data and does nothing else. No module that a file names is imported.
"""

import pickletools
import zipfile
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import torch

_PICKLES_BEFORE_THE_CONTENT = 3  # Before torch 1.6, a file starts with a magic number, a version and type sizes.


class Unread:
    """This stands for an object such as the `argparse.Namespace` of a training run."""

    state: object = None

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


class _DictSubclass:
    """This makes an `OrderedDict`, since `weights_only` sets items in no subclass."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _ListSubclass:
    def __new__(cls, *arguments: object) -> Any:
        return []


class _ListWithAttributes(Unread, list[Any]):
    pass


def holds_unread(value: Any) -> bool:
    if isinstance(value, Unread) or any(value is kind for kind in (Unread, _DictSubclass, _ListSubclass)):
        return True
    if isinstance(value, Mapping | list | tuple):
        return any(map(holds_unread, value.values() if isinstance(value, Mapping) else value))
    return False


def stand_ins(path: Path) -> list[Any]:
    """Return pairs of a stand-in and the name that it stands for, as `torch.serialization.safe_globals` takes them."""
    unpickler = torch._weights_only_unpickler  # The public list of a file's unknown classes needs the newer format.
    known = unpickler._get_allowed_globals() | unpickler._get_user_allowed_globals()
    return [(_stand_in(name, uses), name) for name, uses in _classes_in(path).items() if name not in known]


def _stand_in(name: str, uses: set[str]) -> type:
    if name.startswith("pathlib."):
        return Path
    if uses & {"SETITEM", "SETITEMS"}:
        return _DictSubclass
    if uses & {"APPEND", "APPENDS"}:
        return _ListWithAttributes if "BUILD" in uses else _ListSubclass
    return Unread


def _classes_in(path: Path) -> dict[str, set[str]]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.rpartition("/")[2] == "data.pkl")
            with archive.open(name) as pickled:
                return _uses_of_classes(pickled)
    with path.open("rb") as file:
        for _ in range(_PICKLES_BEFORE_THE_CONTENT):
            _uses_of_classes(file)
        return _uses_of_classes(file)


def _uses_of_classes(pickled: IO[bytes]) -> dict[str, set[str]]:
    """Map each class in one pickle to the instructions that act on it or its instances, without running any of them."""
    uses: dict[str, set[str]] = defaultdict(set)
    stack: list[str | None] = []  # Each object is represented by the name of its class, if the pickle gave one.
    marks: list[int] = []
    memo: dict[Any, str | None] = {}
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "MARK":
            marks.append(len(stack))
        elif opcode.name == "GLOBAL":
            stack.append(name := _name_in_python_3(str(argument)))
            uses[name].add(opcode.name)
        elif opcode.name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif opcode.name.endswith("GET"):
            stack.append(memo.get(argument))
        else:
            operands = opcode.stack_before
            if pickletools.markobject in operands:
                first = marks.pop() - operands.index(pickletools.markobject)
            else:
                first = len(stack) - len(operands)
            acts_on_its_first = opcode.name.startswith(("REDUCE", "NEWOBJ", "BUILD", "SETITEM", "APPEND"))
            subject = stack[first] if acts_on_its_first else None
            if subject is not None:
                uses[subject].add(opcode.name)
            stack[first:] = [subject] * len(opcode.stack_after)
    return uses


def _name_in_python_3(written: str) -> str:
    """Protocol 2 writes the names of Python 2, such as `__builtin__`, and torch translates them."""
    module, _, name = written.partition(" ")
    renamed = torch._utils.NAME_MAPPING.get((module, name))
    return ".".join(renamed or (torch._utils.IMPORT_MAPPING.get(module, module), name))
