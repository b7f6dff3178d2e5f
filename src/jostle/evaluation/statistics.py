"""Confidence intervals."""

import math

_Z = 1.959964  # So many standard deviations hold 95% of a normal distribution.


def wilson_interval(successes: float, count: int) -> tuple[float, float]:
    """Return the 95% interval. It covers the choice of test inputs, and not the weakness of an attack."""
    centre = (successes + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(successes * (count - successes) / count + _Z**2 / 4) / (count + _Z**2)
    return 0.0 if successes == 0 else centre - half, 1.0 if successes == count else centre + half
