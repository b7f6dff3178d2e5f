"""Inputs from wherever they are kept, read a shard at a time."""
