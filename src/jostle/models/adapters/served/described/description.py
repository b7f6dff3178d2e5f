"""Hold what a service's file says, once it is checked. Secrets appear only as the names of their variables."""

from dataclasses import dataclass
from typing import Any

from jostle.models.adapters.served.address import Address
from jostle.models.adapters.served.described.paths import ReplyPath

INPUT = "<input>"  # This marks where the input goes in a body.
TABLE_INPUTS = ("record", "row")
BYTE_INPUTS = ("png", "uint8")
INPUTS = (*BYTE_INPUTS, "numbers", *TABLE_INPUTS, "text")


@dataclass(frozen=True, kw_only=True)
class RequestFormat:
    input: str  # It is one of INPUTS.
    json: Any  # The parsed body holds INPUT. It is None if there is a form, or if the input is the whole body.
    form: dict[str, str]
    headers: dict[str, str]
    query: dict[str, str]
    batch: int
    shape: tuple[int | None, ...] | None
    size: tuple[int, int] | None  # A picture's width comes before its height.
    columns: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ReplyFormat:
    scores: ReplyPath | None
    labels: ReplyPath | None  # The labels say which class each score is for.
    decision: ReplyPath | None
    only_top: bool


@dataclass(frozen=True, kw_only=True)
class Description:
    file: str
    address: Address
    classes: tuple[str, ...]
    rate: float | None
    request: RequestFormat
    reply: ReplyFormat


def count_inputs(template: Any) -> int:
    return sum(text.count(INPUT) for text in texts_in(template))


def texts_in(template: Any) -> list[str]:
    """Return every value that is text, however deeply it is nested."""
    if isinstance(template, dict | list):
        parts = template.values() if isinstance(template, dict) else template
        return [text for part in parts for text in texts_in(part)]
    return [template] if isinstance(template, str) else []
