"""Check stored examples with the model alone: no attack, and none of the engine."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.evaluation.shard import Shard
from jostle.models.oracle import Oracle
from jostle.threat import Threat

_DRAWS = 64  # for a random model


@dataclass(frozen=True)
class Recount:
    """The stored examples by what they did this time. Each list holds the indices of inputs."""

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
                lines.append(f"{len(inputs)} {fault}: inputs {str(inputs[:20])[1:-1]}{'...' * (len(inputs) > 20)}")
        return "\n".join(lines)


def recount(oracle: Oracle, threats: list[Threat], shard: Shard, targeted: bool, points: Tensor) -> Recount:
    """`points` stand for the shard's broken inputs, in order."""
    stored, rows = shard.tensors, shard.broken
    index, labels = stored["index"][rows], stored["labels"][rows]
    inside, fooled = torch.zeros(2, len(rows), dtype=torch.bool)
    for radius, threat in enumerate(threats):
        if (own := stored["broken_at"][rows] == radius).any():
            region = threat.around(stored["clean"][own], index[own])
            inside[own] = region.contains(points[own].to(region.clean.dtype).view_as(region.clean))
    if len(rows):
        draws = _DRAWS if shard.model["random"] else 1
        scores = (oracle.scores(points.to(oracle.device)).cpu() for _ in range(draws))
        hits = sum(((draw.argmax(1) == labels) == targeted) & ~draw[:, 0].isnan() for draw in scores)
        fooled = torch.as_tensor(hits) > draws / 4  # a random model was fooled on most draws: leave room for chance
    return Recount(*(index[chosen].tolist() for chosen in (inside & fooled, inside & ~fooled, ~inside)))
