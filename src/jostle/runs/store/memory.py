"""Keep a run's shards in memory."""

from collections.abc import Iterator

from jostle.evaluation.shard import Shard
from jostle.runs.store.schema import RunSpec
from jostle.threats import Threat


class Store:
    """A shard that was never begun is None."""

    def __init__(self) -> None:
        self._shards: dict[int, Shard] = {}

    def begin(self, spec: RunSpec, threats: tuple[Threat, ...]) -> None:
        self._spec, self._threats = spec, threats

    def spec(self) -> RunSpec:
        return self._spec

    def threat(self, number: int) -> Threat:
        return self._threats[number]

    def put(self, number: int, shard: Shard, finished: bool) -> None:
        """Keep a copy, since the shard goes on changing after this returns."""
        self._shards[number] = shard.copy_to("cpu")

    def flush(self) -> None:
        """Make all that was put permanent."""

    def get(self, number: int) -> Shard | None:
        return self._shards.get(number)

    def summary(self, number: int) -> Shard | None:
        shard = self.get(number)
        return None if shard is None else shard.summary()

    def all(self, count: int) -> Iterator[Shard]:
        """Return the shards that were begun, one at a time."""
        return (shard for shard in map(self.get, range(count)) if shard is not None)
