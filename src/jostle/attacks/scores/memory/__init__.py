"""SPSA with memory, the default attack. docs/method.md explains it."""

from jostle.attacks.scores.memory.climb import Settings
from jostle.attacks.scores.memory.search import FEW_VALUES, method

__all__ = ["FEW_VALUES", "Settings", "method"]
