"""The two ways a run can fail, and checks of plain arguments."""

import operator
from collections.abc import Collection
from typing import Any


def as_text(message: object) -> str:
    """Control characters, such as a terminal's escape codes in a file's name, are spelt out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(message))


class _Failure(Exception):
    def __str__(self) -> str:
        return as_text(super().__str__())


class InputError(_Failure, ValueError):
    """Something the caller gave cannot be used. The message names the cause and the fix."""


class ModelError(_Failure, RuntimeError):
    """The model raised, or its reply cannot be used. Any original exception is the cause."""

    report: Any = None  # `evaluate` puts the work that was done here, with the verdict "inconclusive".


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
