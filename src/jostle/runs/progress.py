"""Tell the caller how far a run has come."""

import time
from collections.abc import Callable
from dataclasses import dataclass

_EVERY = 0.1  # seconds


@dataclass(frozen=True)
class Progress:
    """What a `progress=` callback is given.

    Attributes:
        done, total: Inputs. With several radii, each counts once for every radius.
        stage: What is running. The first call has "start", and comes before any input is attacked.
        queries: Model rows that attacks have spent in this process.
        most_queries: What the whole run can cost.
    """

    done: int
    total: int
    stage: str
    queries: int
    most_queries: int


class ProgressTracker:
    def __init__(self, starts: list[int], radii: int, listener: Callable[[Progress], None] | None) -> None:
        self._starts, self._radii, self._listener = starts, radii, listener
        self._finished: set[tuple[int, int]] = set()
        self._done = self._queries = self._most = 0
        self._told = 0.0

    def begin(self, budget: int) -> None:
        self._most = budget * self._starts[-1]
        self._tell("start")

    def spend(self, stage: str, queries: int) -> None:
        self._queries += queries
        if time.monotonic() - self._told > _EVERY:
            self._tell(stage)

    def finish(self, radius: int, number: int) -> None:
        if (radius, number) not in self._finished:
            self._finished.add((radius, number))
            self._done += self._starts[number + 1] - self._starts[number]
        self._tell("end")

    def _tell(self, stage: str) -> None:
        self._told = time.monotonic()
        if self._listener is not None:
            self._listener(Progress(self._done, self._starts[-1] * self._radii, stage, self._queries, self._most))
