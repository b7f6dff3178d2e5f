"""What the probes and attacks have shown at one radius, for one shard or pooled over many."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import ClassVar, TypeVar, cast

_Value = TypeVar("_Value")
_Kind = TypeVar("_Kind", bound="Measurement")
PerInput = dict[int, float]  # The key is the input's place in the whole data.
MEASUREMENTS: dict[str, type["Measurement"]] = {}  # Run folders store each kind under its class's name.


@dataclass
class Measurement:
    """Each diagnostic declares what it measures as a subclass, whose fields come from the functions below.

    Run folders store the names of the class and of its fields, so renaming either needs a migration.
    """

    holds_at_every_radius: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        MEASUREMENTS[cls.__name__] = cls


@dataclass
class Measurements:
    """`measured[Kind]` is the measurement of that kind, which is empty until something is written to it."""

    by_name: dict[str, Measurement] = field(default_factory=dict)

    def __getitem__(self, kind: type[_Kind]) -> _Kind:
        if kind.__name__ not in self.by_name:
            self.by_name[kind.__name__] = kind()
        return cast(_Kind, self.by_name[kind.__name__])

    def for_next_radius(self) -> "Measurements":
        return Measurements(
            copy.deepcopy({name: one for name, one in self.by_name.items() if one.holds_at_every_radius})
        )


def pool(parts: Iterable[Measurements]) -> Measurements:
    pooled = Measurements()
    for measurement in (one for part in parts for one in part.by_name.values()):
        together = pooled[type(measurement)]
        for one in fields(measurement):
            setattr(
                together, one.name, one.metadata["merge"](getattr(together, one.name), getattr(measurement, one.name))
            )
    return pooled


def widespread(values: PerInput, is_odd: Callable[[float], bool], share: float, least: int = 1) -> PerInput:
    """Return the odd values if they make up this share of all, and number at least so many. Otherwise return none."""
    found = {index: value for index, value in values.items() if is_odd(value)}
    return found if len(found) >= max(least, share * len(values)) else {}


# These declare a field, and how it is pooled over shards. A merge may change its first argument in place.


def per_input() -> PerInput:
    return _merged_by(dict.__ior__, PerInput)


def input_set() -> set[int]:
    return _merged_by(set.__ior__, set[int])


def sets_by_name() -> dict[str, set[int]]:
    return _merged_by(_union_by_key, dict[str, set[int]])


def summed() -> int:
    return _merged_by(lambda one, other: one + other, int)


def highest() -> int:
    return _merged_by(lambda one, other: max(one, other), int)


def anywhere() -> bool:
    return _merged_by(bool.__or__, bool)


def first_said() -> str:
    return _merged_by(lambda one, other: one or other, str)


def _merged_by(merge: Callable[[_Value, _Value], _Value], empty: Callable[[], _Value]) -> _Value:
    return field(default_factory=empty, metadata={"merge": merge})


def _union_by_key(one: dict[str, set[int]], other: dict[str, set[int]]) -> dict[str, set[int]]:
    for key, members in other.items():
        one.setdefault(key, set()).update(members)
    return one
