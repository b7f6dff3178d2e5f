"""Find the exact float at which a rising test turns true."""

from collections.abc import Callable, Sequence

import numpy as np

from jostle.proofs.estimators.inputs import Array


def first_true(
    test: Callable[[Array], Array], count: int, limit: float, guesses: Sequence[Array] = (), parts: int = 2
) -> Array:
    """Search from -limit to limit for `count` tests at once. The result is infinite where a test does not turn.

    `test` gets rows of `count` trials. Each call cuts what is left into `parts`, which suits a costly test.
    """
    ends = np.outer([-limit, limit], np.ones(count))
    at_ends = test(ends)
    always, never = at_ends[0], ~at_ends[1]
    below, above = _rank(ends)
    below = np.where(always | never, above - 1, below)
    guessed = [_rank(guess.clip(-limit, limit)) - back for guess in guesses for back in (0, 1)]
    while (below + 1 < above).any():
        stride = np.maximum(1, above // parts - below // parts)  # Their difference could overflow.
        steps = np.arange(1, parts)[:, None]
        spread = below + steps // 2 * stride + (steps + 1) // 2 * stride
        trials, guessed = np.array(guessed or spread).clip(below + 1, np.maximum(below + 1, above - 1)), []
        holds = test(_unrank(trials))
        below = np.where(holds | (trials == above), below, trials).max(0)
        above = np.where(holds, trials, above).min(0)
    return np.where(always, -np.inf, np.where(never, np.inf, _unrank(above)))


def _rank(values: Array) -> Array:
    """Return whole numbers in the order of the floats, with neighbours one apart."""
    return np.where(values < 0, -1, 1) * np.abs(values).view(np.int64)


def _unrank(ranks: Array) -> Array:
    return np.asarray(np.sign(ranks) * np.abs(ranks).view(np.float64))
