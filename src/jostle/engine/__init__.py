"""Runs any attack against any model: batching, counting, budgets and verification."""
