"""The most that a call can cost, and the ways to hear it before any query is sent."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_log = logging.getLogger("jostle")


@dataclass(frozen=True)
class Cost:
    """The most that one call of `evaluate` or `attack` can cost. Most runs spend far less.

    Attributes:
        most_queries: Model rows in all, with the trials before the run and the comparison with a stored run.
        most_requests: To a served model, besides those for its metadata. None for any other model.
        inputs: How many are attacked.
        budget: The most queries for one input, over all radii and norms. A cap may have lowered it.
        max_queries: The cap. Without one, rows that a server is sent again come on top of the two maximums.
    """

    most_queries: int
    most_requests: int | None
    inputs: int
    budget: int
    max_queries: int | None

    def __str__(self) -> str:
        share = f"There are {self.inputs:,} inputs, with a budget of {self.budget:,} each."
        if self.most_requests is None:
            return f"This run can cost at most {self.most_queries:,} queries. {share}"
        total = f"This run can cost at most {self.most_queries:,} queries, in at most {self.most_requests:,} requests."
        if self.max_queries is not None:
            return f"{total} That includes every retry. {share}"
        resent = "Rows sent again, after a fault or for a second output, come on top unless you set --max-queries."
        return f"{total} {share} {resent}"


_LISTENER: ContextVar[Callable[[Cost], None] | None] = ContextVar("who is told the cost of a run", default=None)


@contextmanager
def telling(listener: Callable[[Cost], None] | None) -> Iterator[None]:
    """Have each run inside tell `listener` its cost, before its first query."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def has_listener() -> bool:
    return _LISTENER.get() is not None


def announce(cost: Cost) -> None:
    """Tell the listener. With none, a served model's cost goes to the log, at a level that shows by default."""
    if (listener := _LISTENER.get()) is not None:
        listener(cost)
    elif cost.most_requests is not None:
        _log.warning("%s", cost)


class _Announced(Exception):
    def __init__(self, cost: Cost) -> None:
        self.cost = cost


def cost_of(run: Callable[[], object]) -> Cost:
    """Begin a run, and stop it as soon as it has announced its cost."""

    def stop(cost: Cost) -> None:
        raise _Announced(cost)

    try:
        with telling(stop):
            run()
    except _Announced as announced:
        return announced.cost
    raise AssertionError("Every run announces its cost.")
