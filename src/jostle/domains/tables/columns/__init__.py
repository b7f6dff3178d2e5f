"""Decide what each column of a table holds, and how far it may move."""
