"""Connect to a served model, and call it like a function."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import Any, Protocol

from jostle.errors import InputError, whole_number
from jostle.models.adapters.served.address import TOKEN_VARIABLE, Address, is_description
from jostle.models.adapters.served.credentials import Credentials
from jostle.models.adapters.served.described.client import DescribedClient
from jostle.models.adapters.served.described.description import Description
from jostle.models.adapters.served.described.file import read_description
from jostle.models.adapters.served.described.variables import credentials_for
from jostle.models.adapters.served.kserve import KServeClient
from jostle.models.adapters.served.transport import Spread, Transport
from jostle.models.card import Card


class Client(Protocol):
    """An endpoint needs this of each way of talking to a server."""

    card: Card

    @property
    def fixed_rows(self) -> int: ...

    @property
    def requests_for_a_row(self) -> int: ...

    def with_classes(self, names: tuple[str, ...]) -> "Client": ...

    def ask(self, batch: Any, spread: Spread) -> Any: ...


class Endpoint:
    """An endpoint calls a model behind the Open Inference Protocol (KServe V2), or a service described in TOML.

    KServe's bearer token is read from JOSTLE_TOKEN. A file names the variables that hold its own secrets.
    A call returns the scores, or `Decided` where the server gives its own labels beside them.

    Args:
        url: Such as http://127.0.0.1:8080/v2/models/digits, with /versions/N if need be; or a .toml file.
        output_name: For KServe, the output that holds the scores, if it should not be worked out. With commas,
            several: one for each class in order, or the scores and the label.
        rate: The most requests a second, retries included. It takes the place of a file's own.
        in_flight: The most requests at once.
        timeout: Seconds for one request. A service that is starting gets this long too, and at least 120 seconds.
        max_bytes: The size that requests are kept under, unless one input is larger.
    """

    def __init__(
        self,
        url: str | Path | Description,
        output_name: str | None = None,
        rate: float | None = None,
        in_flight: int = 4,
        timeout: float = 60,
        max_bytes: int = 2**20,
    ) -> None:
        if not isinstance(url, Description) and is_description(str(url)):
            url = read_description(Path(url))
        if not timeout > 0 or (rate is not None and not rate > 0):
            raise InputError(f"rate is {rate} and timeout is {timeout}. Both must be above 0.")
        in_flight, max_bytes = whole_number("in_flight", in_flight, 1), whole_number("max_bytes", max_bytes, 1)
        self._arguments = url, output_name, rate, in_flight, timeout, max_bytes
        self._classes: tuple[str, ...] = ()
        self._pool = ThreadPoolExecutor(in_flight)
        self._client: Client
        if isinstance(url, Description):
            if output_name is not None:
                raise InputError(f"{url.file} says where the scores are, under [reply]. Leave the output's name out.")
            self._transport = Transport(url.address, credentials_for(url), timeout, rate or url.rate)
            self._client = DescribedClient(url, self._transport, max_bytes)
        else:
            address = Address.parse(str(url))
            self._transport = Transport(address, Credentials.bearer(), timeout, rate)
            self._client = KServeClient(address, self._transport, output_name, max_bytes)
        self.card = self._client.card

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle what the file said, but no secrets. Each process reads its own."""
        return Endpoint, self._arguments, self._classes or None

    def __setstate__(self, classes: tuple[str, ...]) -> None:
        self._classes, self._client = classes, self._client.with_classes(classes)

    def with_classes(self, names: tuple[str, ...]) -> "Endpoint":
        """Return the same model, with the names that the user has given its classes."""
        twin = object.__new__(type(self))  # `copy.copy` would connect again, through `__reduce__`.
        vars(twin).update(vars(self))
        twin.__setstate__(names)
        return twin

    @property
    def retried(self) -> int:
        """Count the rows sent beyond one for each query: after a fault, for another output, or to fill a batch."""
        return self._transport.rows_sent - self._transport.rows_answered

    @property
    def negotiates(self) -> bool:
        """Return whether the first rows may be sent several times, to find out how the server gives its outputs."""
        return isinstance(self._client, KServeClient)

    @property
    def fixed_rows(self) -> int:
        """Return the number of rows that every request is padded to."""
        return self._client.fixed_rows

    @property
    def requests_for_a_row(self) -> int:
        """Return how often each row is sent, as far as the replies so far have shown."""
        return self._client.requests_for_a_row

    @property
    def has_token(self) -> bool:
        """Return whether it sends JOSTLE_TOKEN."""
        return TOKEN_VARIABLE in self._transport.quote.variables

    def share_rate(self, clients: int) -> None:
        self._transport.rate = self._transport.rate and self._transport.rate / clients

    def __call__(self, batch: Any) -> Any:
        return self._client.ask(batch, self._spread)

    def _spread(self, send: Callable[[Any], Any], pieces: list[Any]) -> list[Any]:
        caller = copy_context()  # It holds the run's ledger, which the pool's threads must charge too.

        def send_for_caller(piece: Any) -> Any:
            return caller.copy().run(send, piece)

        try:
            return list(self._pool.map(send_for_caller, pieces) if len(pieces) > 1 else map(send, pieces))
        except BaseException:  # This includes Ctrl-C.
            self._transport.abandon_requests()
            raise
