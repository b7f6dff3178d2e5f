"""Count every row that one call of jostle sends to the model, and stop before a cap is passed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from jostle.errors import ModelError

_IN_FORCE: ContextVar["Ledger | None"] = ContextVar("the ledger of the run in hand", default=None)


class CapReached(BaseException):
    """The next rows would pass the cap, so they were not sent.

    Like KeyboardInterrupt, it is no `Exception`. Code that tolerates or retries a failing model must not swallow it.
    """

    def __init__(self, *_: object) -> None:
        super().__init__("The run reached its cap on queries (--max-queries).")


class Ledger:
    """Rows are counted as the model is called, and again as they go into requests to a server.

    The second count is the higher one where rows are sent again. The cap holds for both.
    """

    def __init__(self, cap: int | None) -> None:
        self.cap = cap
        self._called = self._sent = 0
        self._lock = threading.Lock()

    @property
    def spent(self) -> int:
        return max(self._called, self._sent)

    @property
    def left(self) -> int | None:
        return None if self.cap is None else self.cap - self.spent

    def charge(self, *, called: int = 0, sent: int = 0) -> None:
        """Count rows that are about to go out, or raise CapReached."""
        with self._lock:
            if self.cap is not None and max(self._called + called, self._sent + sent) > self.cap:
                raise CapReached
            self._called += called
            self._sent += sent

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Charge this ledger for the queries made inside. A cap that nothing there handles becomes a ModelError."""
        token = _IN_FORCE.set(self)
        try:
            yield
        except CapReached as stop:
            raise ModelError(
                f"{stop} It had no result yet: retries, or the comparison with a stored run, used up the "
                f"{self.cap:,} queries. Raise the cap."
            ) from None
        finally:
            _IN_FORCE.reset(token)


def charge(*, called: int = 0, sent: int = 0) -> None:
    """Charge the ledger that is in force, if there is one."""
    if (ledger := _IN_FORCE.get()) is not None:
        ledger.charge(called=called, sent=sent)
