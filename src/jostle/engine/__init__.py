"""Runs any attack against any model: batching, counting, budgets and verification."""

from jostle.engine.engine import Engine
from jostle.engine.ledger import Ledger

__all__ = ["Engine", "Ledger"]
