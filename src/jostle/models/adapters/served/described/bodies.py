"""Write the body of one request."""

import base64
from typing import Any

from jostle.extras import require
from jostle.models.adapters.served.described.description import INPUT, RequestFormat
from jostle.models.adapters.served.described.variables import with_secrets

_PNG, _JSON = "image/png", "application/json"


class BodyWriter:
    def __init__(self, request: RequestFormat, secrets: dict[str, str]) -> None:
        self._request, self._secrets = request, secrets
        self._httpx, self._orjson = require("httpx", "http"), require("orjson", "http")
        self._has_own_type = "content-type" in map(str.lower, request.headers)

    def write(self, inputs: list[Any]) -> tuple[bytes, dict[str, str]]:
        """Return the body, and the headers that go with it."""
        if self._request.form:
            body, content_type = self._form(inputs)
        elif self._request.json is not None:
            body, content_type = self._json(self._filled(self._request.json, inputs)), _JSON
        else:
            body, content_type = (inputs[0], _PNG) if isinstance(inputs[0], bytes) else (self._json(inputs[0]), _JSON)
        return body, {} if self._has_own_type else {"Content-Type": content_type}

    def _json(self, value: Any) -> bytes:
        return bytes(self._orjson.dumps(value, default=str, option=self._orjson.OPT_SERIALIZE_NUMPY))

    def _filled(self, template: Any, inputs: list[Any]) -> Any:
        """The innermost list around the input's place gets an entry for each input."""
        if isinstance(template, dict):
            return {key: self._filled(value, inputs) for key, value in template.items()}
        if isinstance(template, list):
            return [
                self._filled(entry, share)
                for entry in template
                for share in ([[one] for one in inputs] if _is_repeated(entry) else [inputs])
            ]
        if not isinstance(template, str):
            return template
        before, marked, after = template.partition(INPUT)
        if marked and not isinstance(inputs[0], bytes):
            return inputs[0]
        encoded = base64.b64encode(inputs[0]).decode() if marked else ""
        return with_secrets(before, self._secrets) + encoded + with_secrets(after, self._secrets)

    def _form(self, inputs: list[Any]) -> tuple[bytes, str]:
        """The input's field is repeated for each input."""
        parts: list[tuple[str, tuple[Any, ...]]] = []
        for name, value in self._request.form.items():
            if value != INPUT:
                parts.append((name, (None, with_secrets(value, self._secrets).encode())))
            elif isinstance(inputs[0], bytes):
                parts += [(name, (f"input-{number}.png", png, _PNG)) for number, png in enumerate(inputs)]
            elif isinstance(inputs[0], str):
                parts += [(name, (None, one.encode())) for one in inputs]
            else:
                parts += [(name, (None, self._json(one), _JSON)) for one in inputs]
        unsent = self._httpx.Request("POST", "", files=parts)
        return unsent.read(), unsent.headers["Content-Type"]


def _is_repeated(entry: Any) -> bool:
    """Return whether the input's place is in this entry of a list, and in no list further in."""
    if isinstance(entry, dict):
        return any(map(_is_repeated, entry.values()))
    return isinstance(entry, str) and INPUT in entry
