"""Hold the secrets that a server is sent, and keep them out of messages and logs."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from jostle.errors import InputError
from jostle.models.adapters.served.address import TOKEN_VARIABLE

_MOST_CHARACTERS = 300
_SHORT_NUMBER = re.compile(r"-?\d{1,6}")
_HTTP_LOGGERS = ("httpx", "httpcore.http11")  # They log each query string, and each reply's status line and headers.
_MAY_LOG = ContextVar("may_log", default=True)


def read_token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} holds characters that a header cannot carry. Set it to the token alone.")
    return token


@dataclass(frozen=True)
class Quoter:
    """A server's own words reach a message only through this class.

    A server that was sent a secret can echo it in any encoding, so its words are then withheld altogether.
    """

    variables: tuple[str, ...]  # The server is sent the values of these environment variables.

    @property
    def withholds(self) -> bool:
        return bool(self.variables)

    def __call__(self, said: object) -> str:
        if self.withholds:
            return f"[the server's text is withheld, as it could hold {' or '.join(self.variables)}]"
        line = " ".join(str(said).split())
        return "".join(filter(str.isprintable, line[:_MOST_CHARACTERS]))

    def may_pass_on(self, label: str) -> bool:
        """Later messages quote a label that is no class, so one that could be a secret must stop here."""
        return not self.withholds or _SHORT_NUMBER.fullmatch(label) is not None


@dataclass(frozen=True)
class Credentials:
    variables: tuple[str, ...]  # The values of these environment variables are sent, here or in a body.
    advice: str  # This is shown when the server refuses them.
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def bearer(cls) -> "Credentials":
        token, advice = read_token(), f"set {TOKEN_VARIABLE} to a token that it accepts"
        return cls((TOKEN_VARIABLE,), advice, {"Authorization": f"Bearer {token}"}) if token else cls((), advice)

    @contextmanager
    def kept_from_logs(self) -> Iterator[None]:
        """Silence the HTTP logs if secrets are sent. The other threads of the caller's program log as before."""
        for name in _HTTP_LOGGERS:
            logging.getLogger(name).addFilter(_may_log)
        before = _MAY_LOG.set(not self.variables)
        try:
            yield
        finally:
            _MAY_LOG.reset(before)


def _may_log(record: logging.LogRecord) -> bool:
    return _MAY_LOG.get()
