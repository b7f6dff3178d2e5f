"""Combine gates that are asked for more than once. Each of them must hold, so the strictest is kept."""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

_EVERY_CLASS = "*"
_ON_ALL_INPUTS = ("min_robust_accuracy", "min_proved_accuracy")
GATES = (*_ON_ALL_INPUTS, "min_class_accuracy")


class KeepHighest(Action):
    """An option that keeps its highest value when it is repeated."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, None)
        setattr(namespace, self.dest, value if earlier is None else max(earlier, value))


def highest_by_class(shares: list[tuple[str, float]]) -> dict[str, float]:
    highest: dict[str, float] = {}
    for name, share in shares:
        highest[name] = max(share, highest.get(name, 0.0))
    return highest


def stricter_gates(in_file: Mapping[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the gates that both a file and the command line set, each at a value that satisfies the two."""
    gates = {name: max(in_file[name], typed[name]) for name in _ON_ALL_INPUTS if name in in_file and name in typed}
    if "min_class_accuracy" in in_file and "min_class_accuracy" in typed:
        sources = [highest_by_class(source["min_class_accuracy"]) for source in (in_file, typed)]
        names = dict.fromkeys(name for source in sources for name in source)
        gates["min_class_accuracy"] = [(name, max(_asked_of(name, source) for source in sources)) for name in names]
    return gates


def _asked_of(name: str, shares: Mapping[str, float]) -> float:
    """A class's own share takes the place of the one for every class, but only of one that was given beside it."""
    return shares.get(name, shares.get(_EVERY_CLASS, 0.0))
