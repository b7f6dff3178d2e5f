"""The one way by which a server's own words reach a message."""

import os
from dataclasses import dataclass

from jostle.errors import InputError
from jostle.models.adapters.served.address import TOKEN_VARIABLE

_MOST_CHARACTERS = 300


def read_token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{TOKEN_VARIABLE} holds characters that a header cannot carry. Set it to the token alone.")
    return token


@dataclass(frozen=True)
class Quoter:
    """A server that was sent a token can echo it in any encoding, so no search for it would be safe."""

    withholds: bool

    def __call__(self, said: object) -> str:
        if self.withholds:
            return f"[the server's text is withheld, as it could hold {TOKEN_VARIABLE}]"
        line = " ".join(str(said).split())
        return "".join(filter(str.isprintable, line[:_MOST_CHARACTERS]))
