"""Tell the caller how far a run has come."""

import time
from collections.abc import Callable
from dataclasses import dataclass

_EVERY = 0.1  # The listener is told at most once in so many seconds.
_TO_SETTLE = 5.0  # The pace says nothing before so many seconds of work.


@dataclass(frozen=True)
class Progress:
    """What a `progress=` callback is given.

    Attributes:
        done, total: Inputs. With several radii, each counts once for every radius.
        stage: What is running. The first call has "start", and comes before any input is attacked.
        queries: Model rows that attacks have spent in this process.
        most_queries: What the whole call can cost, as `jostle.dry_run` gives it.
        seconds_left: An estimate, from the pace of the inputs that this call has finished. None while there is none.
        most_seconds_left: How long the rest of `most_queries` would take, at the pace of the queries so far.
    """

    done: int
    total: int
    stage: str
    queries: int
    most_queries: int
    seconds_left: float | None = None
    most_seconds_left: float | None = None


class ProgressTracker:
    def __init__(self, starts: list[int], radii: int, listener: Callable[[Progress], None] | None) -> None:
        self._starts, self._radii, self._listener = starts, radii, listener
        self._finished: set[tuple[int, int]] = set()
        self._done = self._kept = self._queries = self._most = 0
        self._told = self._began = self._first_finish = self._last_finish = 0.0

    def begin(self, most_queries: int) -> None:
        self._most = most_queries
        self._began = time.monotonic()
        self._tell("start")

    def spend(self, stage: str, queries: int) -> None:
        self._queries += queries
        if time.monotonic() - self._told > _EVERY:
            self._tell(stage)

    def finish(self, radius: int, number: int) -> None:
        if (radius, number) not in self._finished:
            self._finished.add((radius, number))
            self._last_finish = time.monotonic()
            if self._done <= self._kept:
                self._first_finish = self._last_finish
            self._done += self._starts[number + 1] - self._starts[number]
        self._tell("end")

    def keep(self, radius: int, number: int) -> None:
        """Count a shard that needs no work. One that an earlier call finished says nothing about the pace."""
        if (radius, number) not in self._finished:
            self._kept += self._starts[number + 1] - self._starts[number]
        self.finish(radius, number)

    def _tell(self, stage: str) -> None:
        self._told = time.monotonic()
        if self._listener is not None:
            total = self._starts[-1] * self._radii
            left = self._seconds_left(total), self._most_seconds_left()
            self._listener(Progress(self._done, total, stage, self._queries, self._most, *left))

    def _seconds_left(self, total: int) -> float | None:
        worked = self._done - self._kept
        if not worked or self._done == total:  # A search that follows up on finished shards has no known length.
            return None
        # A cluster spends no queries in this process, and works on many shards at once. The first of them to finish
        # took as long as all that ran beside it, so the pace is known only once a second round has come in.
        if not self._queries and self._last_finish - self._began < 2 * (self._first_finish - self._began):
            return None
        rest = (total - self._done) * (self._last_finish - self._began) / worked
        # It counts down between shards, but a slow one must not use up the time of those after it.
        in_hand = min(self._starts[1] / (total - self._done), 1.0) * rest
        left = rest - min(self._told - self._last_finish, in_hand)
        return left if left > 0 else None

    def _most_seconds_left(self) -> float | None:
        elapsed = self._told - self._began
        if not self._queries or elapsed < _TO_SETTLE:
            return None
        return max(0, self._most - self._queries) * elapsed / self._queries
