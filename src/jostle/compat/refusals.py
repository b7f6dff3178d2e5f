"""The drop-ins refuse a setting that cannot take effect, and a model that gives them nothing to follow."""

import math
import warnings
from typing import Any

from jostle.errors import InputError


def number_within(name: str, value: Any, least: float, most: float = math.inf) -> float:
    try:
        number = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not (math.isfinite(number) and least <= number <= most):
        allowed = f"{least:g} or more" if math.isinf(most) else f"from {least:g} to {most:g}"
        raise InputError(f"{name} is {value!r}. Pass one number, {allowed}.")
    return number


def no_gradient(attack: str, reason: object = "it is zero or NaN for every input") -> InputError:
    return InputError(
        f"{attack} needs a gradient, and the model has none: {str(reason).rstrip('.')}. That is no sign of "
        "robustness. Use jostle.evaluate, or SPSA or Square, which need none."
    )


def warn_of_unattacked_inputs(attack: str) -> None:
    # With no count in it, Python shows it once and not for every batch.
    warnings.warn(
        f"{attack} could not attack some inputs: their gradient was zero, NaN or too small at every step. "
        "That is no sign of robustness. To measure it, use jostle.evaluate.",
        stacklevel=2,
    )
