"""Parse a served model's address. One that is refused is never quoted, since it may hold a secret."""

import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import SplitResult, urlsplit

from jostle.errors import InputError

TOKEN_VARIABLE = "JOSTLE_TOKEN"
_FORM = "http://host:port/v2/models/NAME"
_ANY_FORM = "http://host:port/path"
_URL = re.compile(r"://|^\s*https?:/|^[^/]*(@[^/]*|:\d+)/v2/", re.IGNORECASE)
_PATH = re.compile(r"(?P<server>.*/v2)(?P<model>/models/[^/]+(?:/versions/[^/]+)?)(?:/infer)?/?")


@dataclass(frozen=True)
class Address:
    server: str  # Under the Open Inference Protocol, it ends in /v2.
    model: str
    host: str
    encrypted: bool

    @classmethod
    def parse(cls, url: str) -> "Address":
        if re.search("[@?#;&]", url):
            raise InputError(
                "The model's address holds a password, a query or a fragment, which reports would show. "
                f"Give it as {_FORM}, and put a token in {TOKEN_VARIABLE}."
            )
        parts = _split(url, _FORM)
        if (path := _PATH.fullmatch(parts.path)) is None:
            raise InputError(
                f"The model's address does not have the form {_FORM}. Give it in that form, or for a service that "
                "does not speak KServe, give a .toml file that describes it."
            )
        server = f"{parts.scheme}://{parts.netloc}{path['server']}"
        return cls(server, server + path["model"], parts.hostname or "", encrypted=parts.scheme == "https")

    @classmethod
    def parse_any(cls, url: str) -> "Address":
        """Parse an address with any path. A part of the path may start with an @."""
        if re.search(r"[?#;&$]|(?<!/)@|//@", url):
            raise InputError(
                "The url holds a password, a query, a variable or a fragment, and reports show the url. "
                f"Give it as {_ANY_FORM}, and put the rest in headers or query, under [request]."
            )
        parts = _split(url, _ANY_FORM)
        server = f"{parts.scheme}://{parts.netloc}"
        return cls(server, server + parts.path, parts.hostname or "", encrypted=parts.scheme == "https")

    def may_use_proxy(self, has_token: bool) -> bool:
        """A proxy can read all of a plain request, and cannot reach this machine's loopback."""
        return not _is_this_machine(self.host) and (self.encrypted or not has_token)


def is_address(name: str) -> bool:
    """Return whether a name is meant as an address.

    A mistyped one counts, so that it is refused without being quoted.
    """
    return _URL.search(name) is not None or is_description(name)


def is_description(name: str) -> bool:
    """Return whether it names a file that says where a service is, and how to talk to it."""
    return name.lower().endswith(".toml") and _URL.search(name) is None


def _split(url: str, form: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        host, _ = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise InputError(
            f"The host or port in the model's address is not valid. Give it as {form}, with a port up to 65535."
        ) from None
    if parts.scheme not in ("http", "https") or not host or not url.strip().isprintable():
        raise InputError(f"The model's address does not have the form {form}. Give it in that form.")
    return parts


def _is_this_machine(host: str) -> bool:
    host = host.rstrip(".")
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # This expands short forms, such as 127.1.
    try:
        number = ipaddress.ip_address(host)
    except ValueError:
        return "localhost" in (host.split(".")[0], host.split(".")[-1])
    number = getattr(number, "ipv4_mapped", None) or number
    return number.is_loopback or number.is_unspecified
