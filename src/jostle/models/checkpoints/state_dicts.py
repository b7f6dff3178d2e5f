"""Find the state dicts in a checkpoint, and tell which of its other entries hold a network too."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from jostle.models.checkpoints.foreign_objects import Unread

StateDict = Mapping[str, Any]

_DEEPEST = 4  # A state dict may be nested in this many dicts and lists.
_NAMES_A_COPY = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])|averag|shadow", re.IGNORECASE)


def state_dicts(content: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, StateDict]]:
    """Yield every dict of tensors, with its dotted path."""
    if _is_state_dict(content):
        yield path, content
    if depth < _DEEPEST:
        for key, value in _entries(content):
            yield from state_dicts(value, joined(path, key), depth + 1)


def under(state: StateDict, prefix: str) -> StateDict:
    return {name.removeprefix(f"{prefix}."): value for name, value in state.items() if name.startswith(f"{prefix}.")}


def prefixes(state: StateDict) -> list[str]:
    """List each dotted prefix of the keys once, such as `module` and `module.net`."""
    found = (name[: dot.start()] for name in state for dot in re.finditer(r"\.", name))
    return list(dict.fromkeys(found))


def joined(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def same_tensors(one: Any, other: Any) -> bool:
    if not isinstance(one, Tensor) or not isinstance(other, Tensor):
        return one is other
    return one is other or (one.dtype == other.dtype and torch.equal(one.cpu(), other.cpu()))


def other_networks(content: Any, taken: StateDict, shapes: list[torch.Size], path: str = "") -> Iterator[str]:
    """Yield the path of each entry beside `taken` that may hold other values for parameters of these shapes.

    A moving average is saved in many forms: with spare keys, under other names, as a list, or inside an object. So it
    is known by the shapes of its tensors.
    """
    for key, value in _entries(content):
        if value is taken or isinstance(value, Tensor):
            continue
        if any(state is taken for _, state in state_dicts(value)):
            yield from other_networks(value, taken, shapes, joined(path, key))
        elif _may_be_a_network(joined(path, key), list(_tensors_in(value, set())), taken, shapes):
            yield joined(path, key)


def _may_be_a_network(path: str, tensors: list[Tensor], taken: StateDict, shapes: list[torch.Size]) -> bool:
    wanted = Counter(shapes)
    fitting = [tensor for tensor in tensors if tensor.shape in wanted and tensor.is_floating_point()]
    has_every_parameter = not wanted - Counter(tensor.shape for tensor in fitting)
    # An average may leave out the parameters that were frozen.
    if not has_every_parameter and not _NAMES_A_COPY.search(path):
        return False
    return not all(any(same_tensors(tensor, one) for one in taken.values()) for tensor in fitting)


def _tensors_in(value: Any, seen: set[int]) -> Iterator[Tensor]:
    """An optimizer is passed over, though its moments have the shapes of the parameters."""
    if isinstance(value, Tensor):
        yield value
    elif id(value) not in seen and not (isinstance(value, Mapping) and "param_groups" in value):
        seen.add(id(value))
        inner = [value.state] if isinstance(value, Unread) else [one for _, one in _entries(value)]
        for one in inner:
            yield from _tensors_in(one, seen)


def _is_state_dict(content: Any) -> bool:
    if not isinstance(content, Mapping) or not all(isinstance(key, str) for key in content):
        return False
    return any(isinstance(value, Tensor) for value in content.values())


def _entries(container: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(container, Mapping | list | tuple):
        items = container.items() if isinstance(container, Mapping) else enumerate(container)
        yield from ((str(key), value) for key, value in items)
