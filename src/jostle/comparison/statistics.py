"""These are exact tests and intervals for paired outcomes. Only the pairs that differ carry evidence."""

import math

import numpy as np
from numpy.typing import NDArray

ALPHA = 0.05
_CELLS = 4000
_SPREADS = 20  # A beta distribution has no weight beyond so many standard deviations from its mean.
_HALVINGS = 40
_BATCHES_OF_DRAWS, _DRAWS_IN_A_BATCH = 50, 200


def sign_test(lost: int, gained: int) -> float:
    """Return the two-sided p-value. On outcomes of yes or no, this is McNemar's exact test."""
    changed = lost + gained
    scale = math.lgamma(changed + 1) - changed * math.log(2)
    tail = (math.exp(scale - math.lgamma(k + 1) - math.lgamma(changed - k + 1)) for k in range(min(lost, gained) + 1))
    return min(1.0, 2 * math.fsum(tail))


def loss_scores(steps: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each figure's net loss in standard deviations. `steps` has the shape (figures, inputs)."""
    return _standardised(-steps.sum(1), np.abs(steps).sum(1))


def chance_of_such_a_loss(steps: NDArray[np.float32]) -> float:
    """Return how often equal models would show a loss as clear as the clearest here, in any of the figures.

    Between equal models, an input's two results could as well have been the other way round. So they are swapped at
    random, in all figures at once. This is Westfall and Young's permutation test, which costs little power where the
    figures are much alike, as are the points of a curve. The draws are seeded, so a comparison has one outcome.
    """
    steps = steps[:, steps.any(0)]
    changed = np.abs(steps).sum(1)
    seen = loss_scores(steps).max() - 1e-5  # A tie counts, however it was rounded.
    generator = np.random.default_rng(0)
    as_clear = 0
    for _ in range(_BATCHES_OF_DRAWS):
        swaps = generator.choice(np.array([-1, 1], np.float32), (_DRAWS_IN_A_BATCH, steps.shape[1]))
        as_clear += int((_standardised(swaps @ steps.T, changed).max(1) >= seen).sum())
    return (as_clear + 1) / (_BATCHES_OF_DRAWS * _DRAWS_IN_A_BATCH + 1)


def _standardised(net_losses: NDArray[np.float32], changed: NDArray[np.float32]) -> NDArray[np.float32]:
    """Subtracting 1 is the continuity correction, with which the scores rank figures nearly as the exact test does."""
    return np.asarray((net_losses - 1) / np.sqrt(np.maximum(changed, 1)), np.float32)


def paired_interval(lost: int, gained: int, count: int) -> tuple[float, float]:
    """Return Fay and Lumbard's melded interval for (gained - lost) / count. It omits 0 just when the test does."""
    return -_upper_limit(gained, lost, count), _upper_limit(lost, gained, count)


def _upper_limit(lost: int, gained: int, count: int) -> float:
    """The difference is changing * (2 * gaining - 1). Each share is drawn as for its own Clopper-Pearson limit."""
    changed = lost + gained
    gaining, gaining_below = _beta(gained + 1, lost)
    positive = 2 * gained >= changed or sign_test(lost, gained) >= ALPHA
    edges, below = _beta(changed + 1, count - changed) if positive else _beta(changed, count - changed + 1)
    changing, weights = (edges[1:] + edges[:-1]) / 2, np.diff(below)
    low, high = (0.0, 1.0) if positive else (-1.0, 0.0)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        chance = weights @ np.interp((1 + middle / changing) / 2, gaining, gaining_below)
        low, high = (middle, high) if chance < 1 - ALPHA / 2 else (low, middle)
    return high


def _beta(a: int, b: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return points of a beta distribution, and the chance of a value below each. With b = 0, all is at 1."""
    if b == 0:
        return np.array([1 - 1e-12, 1.0]), np.array([0.0, 1.0])
    mean = a / (a + b)
    reach = _SPREADS * math.sqrt(mean * (1 - mean) / (a + b + 1))
    edges = np.linspace(max(0.0, mean - reach), min(1.0, mean + reach), _CELLS + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    log_density = (a - 1) * np.log(middles) + (b - 1) * np.log1p(-middles)
    below = np.exp(log_density - log_density.max()).cumsum()
    return edges, np.append(0.0, below / below[-1])
