"""The default attack is SPSA with memory. docs/method.md explains it."""

from jostle.attacks.scores.memory.climb import SearchSettings
from jostle.attacks.scores.memory.search import FEW_VALUES, method

__all__ = ["FEW_VALUES", "SearchSettings", "method"]
