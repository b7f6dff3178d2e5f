"""Check what a service's file says under [request]."""

import json
import re
from typing import Any

from jostle.errors import InputError, whole_number
from jostle.models.adapters.served.described.description import (
    INPUT,
    INPUTS,
    TABLE_INPUTS,
    RequestFormat,
    count_inputs,
    texts_in,
)
from jostle.models.adapters.served.described.sections import RequestSection
from jostle.models.adapters.served.described.variables import VARIABLE

_APPLIES_TO = {"size": ("png",), "shape": ("png", "uint8", "numbers"), "columns": TABLE_INPUTS}
_MOST_PIXELS_A_SIDE = 8192
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_HEADERS = ("content-length", "transfer-encoding", "content-encoding", "accept-encoding")
_SECRET_NAME = re.compile(r"(authorization|cookie|password|secret|token|key)$", re.IGNORECASE)
_BARE_INPUT = re.compile(rf'("(?:[^"\\]|\\.)*")|{INPUT}')  # It also matches whole strings, to pass over them.


def request_format(section: RequestSection) -> RequestFormat:
    kind = section.input.lower()
    if kind not in INPUTS:
        raise InputError(f'Say how an input is sent, under [request]: input = "png", or {", ".join(INPUTS[1:])}.')
    for key, kinds in _APPLIES_TO.items():
        if getattr(section, key) is not None and kind not in kinds:
            raise InputError(f"{key} applies where input is {' or '.join(kinds)}, and not {kind}. Leave it out.")
    if section.json is not None and section.form is not None:
        raise InputError("A request has one body. Give json or form, and not both.")
    if not all(0 < side <= _MOST_PIXELS_A_SIDE for side in section.size or ()):
        raise InputError(f"size is a width and a height in pixels. Give each from 1 to {_MOST_PIXELS_A_SIDE}.")
    request = RequestFormat(
        input=kind,
        json=None if section.json is None else _parsed(section.json),
        form=_fields("form", section.form or {}),
        headers=_fields("headers", section.headers or {}),
        query=_fields("query", section.query or {}),
        batch=whole_number("batch", section.batch, 1),
        shape=tuple(size if size > 0 else None for size in section.shape) if section.shape else None,
        size=section.size,
        columns=section.columns or (),
    )
    if section.json is not None:
        _check_place_of_input("json", request.json, kind)
    if section.form is not None:
        _check_place_of_input("form", request.form, kind)
    if request.batch > 1 and not (request.form or _is_in_list(request.json)):
        raise InputError(f"""A batch needs a form, or a list to fill, as in json = '{{"inputs": [{INPUT}]}}'.""")
    _check_headers(request)
    return request


def _parsed(body: Any) -> Any:
    try:
        text = body if isinstance(body, str) else json.dumps(body)
        return json.loads(_BARE_INPUT.sub(lambda match: match[1] or f'"{INPUT}"', text))
    except json.JSONDecodeError as error:
        raise InputError(f"json is not valid JSON: {error.msg}, in its line {error.lineno}. Correct it.") from None
    except TypeError:
        raise InputError("json holds a date or a time. Put it in quotes.") from None


def _fields(key: str, given: dict[str, Any]) -> dict[str, str]:
    fields = {name: value.strip() if isinstance(value, str) else json.dumps(value) for name, value in given.items()}
    for name, value in fields.items():
        if _SECRET_NAME.search(name) and value != INPUT and not VARIABLE.search(value):
            raise InputError(
                f"{name!r} in {key} looks like a secret. Keep it in an environment variable, and write ${{NAME}} here."
            )
        if key != "form" and INPUT in value:
            raise InputError(f"{INPUT} cannot go in {key}. Put it in json or form.")
    return fields


def _check_place_of_input(key: str, body: Any, kind: str) -> None:
    if (count := count_inputs(body)) != 1:
        raise InputError(f"{key} has {INPUT} {count} times. Write it once, as the value that the input replaces.")
    if INPUT not in texts_in(body) and (key, kind) != ("json", "png"):
        raise InputError(f"{key} has other text around {INPUT}, which only a PNG in json can have. Remove that text.")


def _is_in_list(template: Any) -> bool:
    if isinstance(template, dict):
        return any(map(_is_in_list, template.values()))
    return isinstance(template, list) and count_inputs(template) > 0


def _check_headers(request: RequestFormat) -> None:
    for name, value in request.headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise InputError('A name in headers has a space, a colon or the like. Write each as Name = "value".')
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"The header {name} has characters that a header cannot carry. Use plain ASCII.")
        if name.lower() in _OWN_HEADERS or (request.form and name.lower() == "content-type"):
            raise InputError(f"jostle sets the header {name} itself. Leave it out.")
