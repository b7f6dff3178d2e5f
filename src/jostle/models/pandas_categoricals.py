"""LightGBM lists the pandas categoricals that it was fitted on in order, but does not say which columns they were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Placement:
    """One of the model's categoricals, in a column that it could have been."""

    column: int  # among the booster's own columns
    rank: int  # among the categoricals
    categories: tuple[Any, ...]
    split_as_categories: bool  # the trees treat the column so, which they do by default for a categorical


def likeliest(placements: Sequence[Placement], evidence: Callable[[Placement], float]) -> list[Placement]:
    """Return the placements with the most evidence in all, of those that keep the categoricals in their order."""
    ranks = 1 + max((placement.rank for placement in placements), default=0)
    # Entry n is the best choice so far that uses only the first n categoricals.
    best: list[tuple[float, list[Placement]]] = [(0.0, [])] * (ranks + 1)
    # Later ranks go first within a column, so that no choice is extended twice by the same column.
    for placement in sorted(placements, key=lambda placement: (placement.column, -placement.rank)):
        total, chosen = best[placement.rank]
        total += evidence(placement)
        for used in range(placement.rank + 1, ranks + 1):
            if total > best[used][0]:
                best[used] = (total, [*chosen, placement])
    return best[-1][1]
