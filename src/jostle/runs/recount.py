"""Check stored examples with the model alone: no attack runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.engine.judge import still_fools
from jostle.engine.meter import QueryMeter
from jostle.evaluation.shard import Shard
from jostle.threats import Threat


@dataclass(frozen=True)
class Recount:
    """This sorts the stored examples by what they did this time. Each list holds the indices of inputs."""

    confirmed: list[int]
    not_fooling: list[int]
    outside_threat: list[int]

    @property
    def passed(self) -> bool:
        return not self.not_fooling and not self.outside_threat

    def __add__(self, other: "Recount") -> "Recount":
        return Recount(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values())))

    def __str__(self) -> str:
        lines = [f"{len(self.confirmed)} of {sum(map(len, vars(self).values()))} stored examples confirmed."]
        for inputs, fault in (
            (self.not_fooling, "no longer fool the model"),
            (self.outside_threat, "break the threat"),
        ):
            if inputs:
                lines.append(
                    f"{len(inputs)} {fault}: inputs {str(inputs[:20])[1:-1]}{'...' if len(inputs) > 20 else ''}"
                )
        return "\n".join(lines)


def recount(
    meter: QueryMeter, threats: Sequence[Threat], shard: Shard, examples: Tensor, is_any_distance: bool = False
) -> Recount:
    """Check what the model is given for the shard's broken inputs, in order. The shard and the examples are on the CPU.

    An example may be no farther than its recorded distance, unless `is_any_distance`.
    """
    outcomes, rows, device = shard.outcomes, shard.outcomes.broken, meter.oracle.device
    if not len(rows):
        return Recount([], [], [])
    index, clean = outcomes.index[rows], threats[0].clean_points(shard.broken_inputs)
    points = examples if shard.applied is None else outcomes.best[rows]
    inside = torch.zeros(len(rows), dtype=torch.bool)
    for radius, threat in enumerate(threats):
        if (own := outcomes.broken_at[rows] == radius).any():
            inside[own] = threat.allows(points[own], clean[own], index[own])
    inside &= threats[0].reproduces(examples, points, shard.broken_inputs)
    if not is_any_distance:
        inside &= ~(threats[-1].distance(points.to(clean.dtype), clean, index) > outcomes.distance[rows] * (1 + 1e-4))
    fooled = still_fools(meter, rows.to(device), examples.to(device)).cpu()
    return Recount(
        confirmed=index[inside & fooled].tolist(),
        not_fooling=index[inside & ~fooled].tolist(),
        outside_threat=index[~inside].tolist(),
    )
