"""Send HTTP requests with a rate limit, deadlines and bounded retries. Secrets go nowhere but to the server."""

import email.utils
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timezone
from typing import Any

from jostle.errors import InputError, ModelError
from jostle.extras import require
from jostle.models.adapters.served.address import Address
from jostle.models.adapters.served.credentials import Credentials, Quoter
from jostle.models.ledger import charge

_log = logging.getLogger("jostle")

Spread = Callable[[Callable[[Any], Any], list[Any]], list[Any]]  # It works like `map`, with several requests in flight.

RETRIES = 4
MOST_REPLY_BYTES = 64 * 2**20
_LONGEST_WAIT = 120  # This is in seconds. A longer time-out for one request raises it.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0  # These are in seconds.
_NOT_READY = {429, 502, 503, 504}  # A service or its gateway answers these while the model starts.
_PASSING = {408, 425, 500} | _NOT_READY


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def says_too_large(self) -> bool:
        return self.status == 413 or (self.status == 400 and b"batch" in self.body)


@dataclass(frozen=True)
class _Fault:
    """A request failed in a way that may pass if it is sent again."""

    description: str
    status: int | None = None
    retry_after: float = 0.0  # This is in seconds.


class Transport:
    def __init__(self, address: Address, credentials: Credentials, timeout: float, rate: float | None) -> None:
        self.timeout, self.rate = timeout, rate
        self.rows_sent = self.rows_answered = 0
        self._times_abandoned = 0
        self._httpx, self._lock, self._next_start = require("httpx", "http"), threading.Lock(), 0.0
        self._credentials, self.quote = credentials, Quoter(credentials.variables)
        headers = {"Accept-Encoding": "identity"} | credentials.headers
        # A client that is given a transport takes no proxy from the environment.
        direct = None if address.may_use_proxy(has_token=self.quote.withholds) else self._httpx.HTTPTransport()
        try:
            self._client = self._httpx.Client(
                headers=headers, params=credentials.query, timeout=timeout, follow_redirects=False, transport=direct
            )
        except (ValueError, ImportError, self._httpx.InvalidURL):  # Their text may hold the proxy's password.
            raise InputError(
                "The proxy in the environment cannot be used. Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY."
            ) from None

    def count_answered(self, rows: int) -> None:
        with self._lock:
            self.rows_answered += rows

    def request(
        self, url: str, body: bytes | None = None, headers: dict[str, str] | None = None, rows: int = 0
    ) -> Response:
        """Send a GET, or with a body a POST. Faults that may pass are retried, and other statuses are returned.

        A service that says it is not ready is waited for. Any other fault is retried only a few times, so that a dead
        address or a broken model is reported within seconds.
        """
        started, abandoned_before = time.monotonic(), self._times_abandoned
        longest_wait, pause = max(_LONGEST_WAIT, self.timeout), _FIRST_PAUSE
        faults: list[_Fault] = []
        while True:
            charge(sent=rows)
            self._wait_for_turn(rows)
            if self._times_abandoned > abandoned_before:
                raise ModelError(f"A request to {url} was dropped, because its batch had been stopped.")
            outcome = self._attempt(url, body, headers)
            if isinstance(outcome, Response):
                return outcome
            faults.append(outcome)
            _raise_if_hopeless(url, faults, time.monotonic() - started, longest_wait)
            if len(faults) == RETRIES + 1:
                _log.warning("%s is not ready. Waiting up to %g s for it.", url, longest_wait)
            with self._lock:  # The other requests in flight wait too.
                self._next_start = max(self._next_start, time.monotonic() + max(pause, outcome.retry_after))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def abandon_requests(self) -> None:
        """Stop retrying the requests that are under way, whose threads would otherwise keep the process alive."""
        self._times_abandoned += 1

    def describe(self, response: Response) -> str:
        text = self.quote(response.body[:100_000].decode(errors="replace")) if response.body else ""
        hint = f" ({self._credentials.advice})" if response.status in (401, 403) else ""
        hint = " (redirects are not followed: give the final address)" if 300 <= response.status < 400 else hint
        return f"HTTP {response.status} {text}".strip() + hint

    def _wait_for_turn(self, rows: int) -> None:
        with self._lock:
            self.rows_sent += rows
            start = max(self._next_start, time.monotonic())
            self._next_start = start + (1 / self.rate if self.rate else 0)
        if (pause := start - time.monotonic()) > 0:
            time.sleep(pause)

    def _attempt(self, url: str, body: bytes | None, headers: dict[str, str] | None) -> Response | _Fault:
        try:
            with self._credentials.kept_from_logs():
                response = self._send(url, body, headers)
        except self._httpx.InvalidURL as error:
            raise InputError(f"{url} cannot be asked: {self.quote(error)}. Check the address.") from None
        except self._httpx.ConnectError as error:  # Nothing was sent yet that could be echoed.
            return _Fault(f"ConnectError: {error}")
        except self._httpx.HTTPError as error:
            return _Fault(f"{type(error).__name__}: {self.quote(error)}")
        if response.status not in _PASSING:
            return response
        return _Fault(self.describe(response), response.status, _retry_after(response.headers.get("Retry-After", "")))

    def _send(self, url: str, body: bytes | None, headers: dict[str, str] | None) -> Response:
        deadline, received = time.monotonic() + self.timeout, bytearray()
        with self._client.stream("GET" if body is None else "POST", url, content=body, headers=headers) as reply:
            if reply.headers.get("Content-Encoding", "identity") != "identity":
                raise ModelError(f"{url} compressed its reply, though asked not to. Turn compression off.")
            for piece in reply.iter_raw():
                received += piece
                if len(received) > MOST_REPLY_BYTES:
                    raise ModelError(f"{url} sent more than the limit of {MOST_REPLY_BYTES // 2**20} MiB in one reply.")
                if time.monotonic() > deadline:
                    raise self._httpx.ReadTimeout(f"the reply took over {self.timeout:g} s")
            return Response(reply.status_code, reply.headers, bytes(received))


def _raise_if_hopeless(url: str, faults: list[_Fault], waited: float, longest_wait: float) -> None:
    last = faults[-1]
    if last.retry_after > longest_wait:
        raise ModelError(
            f"{url} answered {last.description} and asks for a wait of {last.retry_after:.0f} s. Run again after that."
        )
    if sum(fault.status not in _NOT_READY for fault in faults) > RETRIES:
        raise ModelError(f"{url} failed {len(faults)} times, last with {last.description}.")
    if len(faults) > RETRIES and waited >= longest_wait:
        raise ModelError(
            f"{url} was still not ready after {waited:.0f} s, and last failed with {last.description}. "
            f"If it needs longer to start, give a --timeout of over {longest_wait:g} seconds."
        )


def _retry_after(header: str) -> float:
    """Return the seconds to wait. The header holds seconds or a date, and anything else asks for no wait."""
    if header.strip().isdecimal():
        return float(header)
    try:
        date = email.utils.parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return 0.0
    date = date.replace(tzinfo=date.tzinfo or timezone.utc)  # The asctime form names no zone, and means GMT.
    return date.timestamp() - time.time()
