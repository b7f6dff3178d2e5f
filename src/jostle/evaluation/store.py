"""Where shards are kept when there is no run folder."""

from collections.abc import Iterator
from dataclasses import replace

from jostle.evaluation.shard import Shard

BULKY = ("best", "clean", "clean_scores", "lead", "boundary")


class Store:
    def __init__(self) -> None:
        self._shards: dict[int, Shard] = {}

    def put(self, number: int, shard: Shard) -> None:
        self._shards[number] = shard

    def get(self, number: int) -> Shard | None:
        return self._shards.get(number)

    def all(self, count: int) -> Iterator[Shard]:
        """Those that were begun, one at a time."""
        return filter(None, map(self.get, range(count)))

    def summary(self, number: int) -> Shard:
        """A shard without its bulky tensors. It is empty if the shard was never begun."""
        shard = self.get(number) or Shard()
        return replace(shard, tensors={name: value for name, value in shard.tensors.items() if name not in BULKY})
