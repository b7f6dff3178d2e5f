"""SPSA with memory, the default attack. docs/method.md explains it."""

from jostle.attacks.memory.search import Settings, method

__all__ = ["Settings", "method"]
