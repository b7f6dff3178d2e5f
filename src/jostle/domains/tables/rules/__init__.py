"""Constraints tie the columns of a table together."""
