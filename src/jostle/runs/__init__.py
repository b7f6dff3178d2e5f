"""Carry out a plan, here or on Ray, and keep its results."""
