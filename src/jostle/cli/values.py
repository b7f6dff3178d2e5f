"""Numbers as people type them."""

import argparse
from typing import Any


def number(text: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        return float(top) / float(bottom) if slash else float(text)
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.03 or 8/255") from None


def numbers(text: str) -> list[float]:
    return [number(part) for part in text.split(",")]


def radii(text: str) -> list[Any]:
    parts = [part.strip() for part in text.split(",")]
    if parts[0] == "0" and len(parts) == 2 and parts[1].isdecimal():
        raise argparse.ArgumentTypeError(f"commas separate radii: for a decimal, write 0.{parts[1]}")
    return parts if all(part.endswith("%") for part in parts) else numbers(text)


def fraction(text: str) -> float:
    value = number(text[:-1]) / 100 if text.endswith("%") else number(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1: write 0.45, or 45%")
    return value


def threshold(text: str) -> float:
    """Any number, since it may be compared with a raw score. A probability may be written as a percentage."""
    return fraction(text) if text.endswith("%") else number(text)


def levels(text: str) -> int | str:
    if text.strip().lower() == "off":
        return "off"
    try:
        return int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number such as 256, or the word off") from None


def class_share(text: str) -> tuple[str, float]:
    """The class is "*" if the share is for every one."""
    name, equals, share = text.rpartition("=")
    return name.strip() if equals else "*", fraction(share.strip())


def threat(text: str) -> dict[str, float] | str:
    if "=" not in text:
        return text.strip()
    pairs = [part.partition("=") for part in text.split(",")]
    try:
        amounts = {name.strip().lower(): float(amount) for name, _, amount in pairs}
    except ValueError:
        amounts = {}
    if len(amounts) < len(pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form rotate=30, with each kind named once")
    return amounts
