"""Combine gates that are asked for more than once. Each of them must hold, so the strictest is kept."""

from typing import Any

from jostle.spec.flags import Flag, Repeated
from jostle.spec.values import fraction

_EVERY_CLASS = "*"


class HighestShare(Flag):
    def combine(self, values: list[Any]) -> Any:
        return max(values)

    def override(self, in_file: Any, typed: Any) -> Any:
        return max(in_file, typed)


class HighestByClass(Repeated):
    def combine(self, values: list[Any]) -> Any:
        highest: dict[str, float] = {}
        for name, share in values:
            highest[name] = max(share, highest.get(name, 0.0))
        return highest

    def override(self, in_file: Any, typed: Any) -> Any:
        return {name: max(_asked_of(name, in_file), _asked_of(name, typed)) for name in in_file | typed}


def class_share(text: str) -> tuple[str, float]:
    name, equals, share = text.rpartition("=")
    return name.strip() if equals else _EVERY_CLASS, fraction(share.strip())


def _asked_of(name: str, shares: dict[str, float]) -> float:
    """A class's own share replaces the share for every class, but only one that was given in the same place."""
    return shares.get(name, shares.get(_EVERY_CLASS, 0.0))
