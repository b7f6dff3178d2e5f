"""Find the very float at which a rising test turns true."""

from collections.abc import Callable, Sequence

import numpy as np

from jostle.proofs.estimators.inputs import Array


def first_true(test: Callable[[Array], Array], count: int, limit: float, guesses: Sequence[Array] = ()) -> Array:
    """For `count` tests at once, between -limit and limit. Infinite where a test does not turn there."""
    ends = np.full(count, limit)
    always, never = test(-ends), ~test(ends)
    below, above = _rank(-ends), _rank(ends)
    below = np.where(always | never, above - 1, below)
    trials = [_rank(guess.clip(-limit, limit)) - back for guess in guesses for back in (0, 1)]
    while (below + 1 < above).any():
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        trial = trials.pop().clip(below, above) if trials else middle
        holds = test(_unrank(trial))
        below, above = np.where(holds, below, trial), np.where(holds, trial, above)
    return np.where(always, -np.inf, np.where(never, np.inf, _unrank(above)))


def _rank(values: Array) -> Array:
    """Whole numbers in the order of the floats, with neighbours one apart."""
    return np.where(values < 0, -1, 1) * np.abs(values).view(np.int64)


def _unrank(ranks: Array) -> Array:
    return np.asarray(np.sign(ranks) * np.abs(ranks).view(np.float64))
