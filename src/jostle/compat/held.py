"""Find the attacks that another attack holds, be they jostle's or torchattacks'."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor


def is_attack(value: Any) -> bool:
    return hasattr(value, "set_model_training_mode") and not isinstance(value, type)


def held_by(holder: Any, *, nested: bool = False) -> list[Any]:
    """Return the attacks in attributes and containers, once each. `nested` adds those that they hold in turn."""
    found, seen, waiting = [], {id(holder)}, list(vars(holder).values())
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Mapping):
            waiting += [*value.keys(), *value.values()]
        elif isinstance(value, list | tuple | set | frozenset | deque):
            waiting += value
        elif is_attack(value):
            found.append(value)
            waiting += vars(value).values() if nested else ()
    return found


@contextmanager
def given_unit_range(attack: Any, statistics: dict[str, Tensor]) -> Iterator[None]:
    """For a while, `attack` takes values in [0, 1] and standardises them for its model.

    It keeps statistics of its own, which may be for another model, and otherwise borrows `statistics`.
    """
    state = vars(attack)  # The __setattr__ of torchattacks raises on a dict of tensors.
    changes: dict[str, Any]
    if "_normalization_applied" in state:  # This is torchattacks' flag. Its attacks do not cast what they standardise.
        changes = {"_normalization_applied": False}
        statistics = {name: value.float() for name, value in statistics.items()}
    else:
        changes = {"_in_unit_range": True}
    if state.get("normalization_used") is None:
        changes["normalization_used"] = statistics
    before = {name: state.get(name) for name in changes}
    state.update(changes)
    try:
        yield
    finally:
        state.update(before)
