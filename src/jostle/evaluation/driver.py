"""Hand shards to workers, and keep what comes back."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from jostle.evaluation.evidence import pool
from jostle.evaluation.schedule import needs
from jostle.evaluation.shard import Batch, Shard
from jostle.evaluation.store import Store
from jostle.evaluation.worker import Job

_SAVE_EVERY = 2.0  # seconds, for shards that are not finished


class Crew(Protocol):
    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[int, Shard]]: ...


def drive(
    crew: Crew,
    store: Store,
    batch: Callable[[int], Batch],
    shards: int,
    radii: int,
    on_done: Callable[[int, int], None],
) -> None:
    """Masking that only shows over the whole data, or in some shards, is followed up in all of them."""
    for radius in range(radii):
        forced: set[str] = set()
        if any(len(store.summary(n).evidence) > radius + 1 for n in range(shards)):  # a resumed run is past it
            for number in range(shards):
                on_done(radius, number)
            continue
        while True:
            todo = [n for n in range(shards) if _wanting(store.summary(n), radius, forced)]
            for number in sorted(set(range(shards)) - set(todo)):
                on_done(radius, number)
            _run(crew, store, (Job(batch(n), store.get(n), radius, forced) for n in todo), radius, on_done)
            wanted = needs(pool(store.summary(n).evidence[radius] for n in range(shards)))
            if wanted <= forced:
                break
            forced |= wanted


def _wanting(shard: Shard, radius: int, forced: set[str]) -> bool:
    if not shard.finished(radius):
        return True
    missing = {name for name in forced if not {f"{radius} {name}", f"{radius} {name} 0"} & set(shard.done)}
    return bool(missing - needs(shard.evidence[radius])) and bool(shard.evidence[radius]["survivors"])


def _run(crew: Crew, store: Store, jobs: Iterable[Job], radius: int, on_done: Callable[[int, int], None]) -> None:
    unsaved, saved_at = dict[int, Shard](), time.monotonic()
    try:
        for number, shard in crew.run(jobs):
            unsaved[number] = shard
            if shard.finished(radius) or time.monotonic() - saved_at > _SAVE_EVERY:
                store.put(number, unsaved.pop(number))
                saved_at = time.monotonic()
            if shard.finished(radius):
                on_done(radius, number)
    finally:
        for number, shard in unsaved.items():
            store.put(number, shard)
