"""Prove networks robust by bound propagation and branching."""
