"""Parse the values of flags, as people type them."""

import ast
import re
from argparse import ArgumentTypeError
from typing import Any

_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}


def number(text: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        return float(top) / float(bottom) if slash else float(text)
    except (ValueError, ZeroDivisionError):
        raise ArgumentTypeError(f"{text!r} is not a number such as 0.03 or 8/255") from None


def numbers(text: str) -> list[float]:
    return [number(part) for part in text.split(",")]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def radii(text: str) -> list[Any]:
    parts = names(text)
    if parts[0] == "0" and len(parts) == 2 and parts[1].isdecimal():
        raise ArgumentTypeError(f"commas separate radii: for a decimal, write 0.{parts[1]}")
    return parts if all(part.endswith("%") for part in parts) else numbers(text)


def fraction(text: str) -> float:
    value = number(text[:-1]) / 100 if text.endswith("%") else number(text)
    if not 0 <= value <= 1:
        raise ArgumentTypeError(f"{text} is not between 0 and 1: write 0.45, or 45%")
    return value


def threshold(text: str) -> float:
    """Accept any number, since it may be compared with a raw score. A probability may be written as a percentage."""
    return fraction(text) if text.endswith("%") else number(text)


def levels(text: str) -> int | str:
    if text.strip().lower() == "off":
        return "off"
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a whole number such as 256, or the word off") from None


def sides(text: str) -> list[int]:
    # A size such as 640x480 is refused, because people write the width first in that form.
    if not (found := re.fullmatch(r"\s*(\d+)\s*(?:,\s*(\d+)\s*)?", text)):
        raise ArgumentTypeError(f"{text!r} is not a size such as 224, or a height and width such as 480,640")
    return [int(side) for side in found.groups() if side]


def named_files(text: str) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in text.split(",") if part.strip())
    return {name.strip(): file.strip() or None for name, _, file in pairs}


def keywords(text: str) -> dict[str, Any]:
    return dict(_assignments(text, example="num_classes=10,layers=[2,2]"))


def threat(text: str) -> dict[str, Any] | str:
    """Return the name of one kind, or each kind's amount. An amount such as 5% stays text, for its kind to read."""
    if "=" not in text:
        return text.strip()
    # The first kind may lack an amount, as in swaps,table=words.csv.
    pairs = _assignments(re.sub(r"^\s*(\w+)\s*,", r"\1=None,", text), example="rotate=30")
    amounts = {name.lower(): amount for name, amount in pairs}
    if len(amounts) < len(pairs):
        raise ArgumentTypeError(f"{text!r} names a kind twice: name each once")
    return amounts


def _assignments(text: str, example: str) -> list[tuple[str, Any]]:
    # A comma separates two pairs only if a name and an equals sign follow it, so that lists need no quoting.
    pairs = [part.partition("=") for part in re.split(r"[,\s]\s*(?=[A-Za-z_]\w*\s*=)", text.strip(" ,"))]
    if not all(name.strip().isidentifier() and value.strip() for name, _, value in pairs):
        raise ArgumentTypeError(f"{text!r} is not of the form {example}")
    return [(name.strip(), _literal_or_text(value.strip())) for name, _, value in pairs]


def _literal_or_text(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if text.startswith(("[", "(", "{")):
            raise ArgumentTypeError(f"{text!r} is not a Python literal such as [2, 'relu']") from None
        return _CONSTANTS.get(text.lower(), text)
