"""Bound propagation and branching, for networks."""
