"""Keep lists of different lengths in one array."""

import numpy as np

from jostle.proofs.estimators.inputs import Array


def spans(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Join the ranges that begin at `starts`. Return the range that each entry belongs to, and its value."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (starts - counts.cumsum() + counts)[owner]


def run_starts(keys: Array) -> Array:
    """Return whether each entry begins a run of equal keys."""
    starts = np.ones(len(keys), bool)
    starts[1:] = keys[1:] != keys[:-1]
    return starts
