"""HTTP requests with a rate limit, deadlines, bounded retries and a token that goes nowhere else."""

import email.utils
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jostle.errors import InputError, ModelError
from jostle.extras import require

TOKEN_VARIABLE = "JOSTLE_TOKEN"
RETRIES = 4
MOST_REPLY_BYTES = 64 * 2**20
_LONGEST_WAIT = 120  # seconds
_PASSING = {408, 425, 429, 500, 502, 503, 504}


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Any
    body: bytes


class Transport:
    def __init__(self, timeout: float, rate: float | None) -> None:
        self.timeout, self.rate = timeout, rate
        self.retried = 0  # rows
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise InputError(
                f"{TOKEN_VARIABLE} holds characters that a header cannot carry. Set it to the token alone."
            )
        self._httpx, self._lock, self._next_start = require("httpx", "http"), threading.Lock(), 0.0
        headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {self._token}"} if self._token else {})
        self._client = self._httpx.Client(headers=headers, timeout=timeout, follow_redirects=False)

    def request(
        self, url: str, body: bytes | None = None, headers: dict[str, str] | None = None, rows: int = 0
    ) -> Answer:
        """A GET, or with a body a POST. Faults that may pass are retried; other statuses are the caller's to judge."""
        for attempt in range(RETRIES + 1):
            self._wait_for_turn()
            pause = 0.2 * 2**attempt
            try:
                answer = self._send(url, body, headers)
                if answer.status not in _PASSING:
                    return answer
                fault, pause = self.describe(answer), _retry_after(answer.headers.get("Retry-After"), pause)
            except self._httpx.HTTPError as error:
                fault = self._redacted(f"{type(error).__name__}: {error}")
            if pause > _LONGEST_WAIT:
                raise ModelError(f"{url} answered {fault} and asks for a wait of {pause:.0f} s. Run again after that.")
            if attempt < RETRIES:
                with self._lock:  # the other requests in flight wait too
                    self.retried += rows
                    self._next_start = max(self._next_start, time.monotonic() + pause)
        raise ModelError(f"{url} failed {RETRIES + 1} times, last with {fault}.")

    def describe(self, answer: Answer) -> str:
        text = " ".join(self._redacted(answer.body[:100_000].decode(errors="replace")).split())
        hint = f" (set {TOKEN_VARIABLE} to a token that it accepts)" if answer.status in (401, 403) else ""
        hint = " (redirects are not followed: give the final address)" if 300 <= answer.status < 400 else hint
        return f"HTTP {answer.status} {''.join(filter(str.isprintable, text[:300]))}{hint}"

    def _redacted(self, text: str) -> str:
        return text.replace(self._token, "[token]") if self._token else text

    def _wait_for_turn(self) -> None:
        with self._lock:
            start = max(self._next_start, time.monotonic())
            self._next_start = start + (1 / self.rate if self.rate else 0)
        if (pause := start - time.monotonic()) > 0:
            time.sleep(pause)

    def _send(self, url: str, body: bytes | None, headers: dict[str, str] | None) -> Answer:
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
            return Answer(reply.status_code, reply.headers, bytes(received))


def _retry_after(header: str | None, otherwise: float) -> float:
    """The header holds seconds, or a date."""
    if header is not None and header.strip().isdecimal():
        return max(otherwise, float(header))
    with suppress(TypeError, ValueError):
        return max(otherwise, email.utils.parsedate_to_datetime(header or "").timestamp() - time.time())
    return otherwise
