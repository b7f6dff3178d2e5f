"""Declare the keys of a service's file, and their types."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from jostle.toml_text import TomlSection

_Fields = Annotated[
    dict[str, str | int | float | bool] | None, 'a table of names and values, such as { name = "value" }'
]
_Path = Annotated[str | None, 'a path in quotes, such as "predictions[0].scores"']


@dataclass(frozen=True)
class TopSection(TomlSection):
    may_hold_secrets = True

    url: Annotated[str | None, "an address in quotes"] = None
    classes: Annotated[list[str | int] | str | None, "a list of names, or a file with one on each line"] = None
    rate: Annotated[float | None, "a number of requests a second"] = None
    request: Annotated[dict[str, Any], "a section, [request]"] = field(default_factory=dict)
    reply: Annotated[dict[str, Any], "a section, [reply]"] = field(default_factory=dict)


@dataclass(frozen=True)
class RequestSection(TomlSection):
    place = "under [request]"
    may_hold_secrets = True

    input: Annotated[str, 'a word in quotes, such as "png"'] = ""
    json: Annotated[str | dict[str, Any] | list[Any] | None, "the body in single quotes"] = None
    form: _Fields = None
    headers: _Fields = None
    query: _Fields = None
    batch: Annotated[int, "the most inputs in one request, such as 32"] = 1
    shape: Annotated[tuple[int, ...] | None, "a list of sizes, such as [28, 28, 1]"] = None
    size: Annotated[tuple[int, int] | None, "a width and a height, such as [224, 224]"] = None
    columns: Annotated[tuple[str, ...] | None, "a list of names"] = None


@dataclass(frozen=True)
class ReplySection(TomlSection):
    place = "under [reply]"
    may_hold_secrets = True

    scores: _Path = None
    labels: _Path = None
    decision: _Path = None
    only_top: Annotated[bool, "true or false"] = False


SECTIONS = (TopSection, RequestSection, ReplySection)
