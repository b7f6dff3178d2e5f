"""The two ways a run can fail, and checks of plain arguments."""

import operator
from collections.abc import Collection
from typing import Any


class InputError(ValueError):
    """Something the caller gave cannot be used. The message names the cause and the fix."""


class ModelError(RuntimeError):
    """The model raised, or its reply cannot be used. Any original exception is the cause."""

    report: Any = None  # from `evaluate`: the work that was done, with the verdict "inconclusive"


def whole_number(name: str, value: Any, least: int) -> int:
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        number = least - 1
    if number < least:
        raise InputError(f"{name} is {value!r}. Pass a whole number, {least} or more.")
    return number


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise InputError(f"{name} is {value!r}. Choose one of: {', '.join(choices)}.")
    return value.lower()
