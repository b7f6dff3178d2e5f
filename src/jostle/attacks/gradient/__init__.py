"""Attacks that follow a gradient."""
