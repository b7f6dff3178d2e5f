"""Recover the categories that XGBoost and LightGBM store only in part."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any


@dataclass(frozen=True)
class CutCategories:
    """These categories were damaged as XGBoost stored them.

    From pandas, XGBoost 3.1 and 3.2 join a column's categories, and measure them in characters but copy them in bytes.
    Once one of them has an accent, the borders between them shift and the last bytes are lost. The model still answers
    rightly, but only if it is given its categories in the order in which it was fitted on them.
    """

    pieces: tuple[bytes, ...]  # Each category has a piece, with as many bytes as it has characters.

    def match(self, categories: Sequence[Any]) -> bool:
        """Return whether XGBoost would have stored these categories, in this order, as it stored the model's."""
        names = [str(category) for category in categories]
        same_lengths = list(map(len, names)) == list(map(len, self.pieces))
        return same_lengths and "".join(names).encode().startswith(b"".join(self.pieces))

    def readable(self) -> list[str]:
        """Return the first categories, of which no character was lost."""
        kept = b"".join(self.pieces).decode(errors="ignore")
        return [name for name, piece in zip(self._split(kept), self.pieces) if len(name) == len(piece)]

    def restored(self, values: Iterable[Any]) -> list[str] | None:
        """Return every category in order, with the lost ones taken from `values`, or None if that is ambiguous.

        A lost category that is not among the values keeps question marks, which the model accepts in its place.
        """
        names, readable = self._padded(), self.readable()
        lost_places = range(len(readable), len(names))
        taken = set[int]()
        for value in set(values) - set(readable):
            places = [place for place in lost_places if self.match([*names[:place], value, *names[place + 1 :]])]
            if len(places) > 1 or taken.intersection(places):
                return None
            for place in places:
                names[place] = value
                taken.add(place)
        return names if len(set(names)) == len(names) and self.match(names) else None

    def _padded(self) -> list[str]:
        content = b"".join(self.pieces)
        # The last character may have lost some of its bytes. One of these two endings completes any character.
        endings = [(content + filler * 3).decode(errors="ignore") for filler in (b"\x80", b"\xa0")]
        return self._split(max(endings, key=len).ljust(len(content), "?"))

    def _split(self, text: str) -> list[str]:
        stops = list(accumulate(map(len, self.pieces)))
        return [text[start:stop] for start, stop in zip([0, *stops], stops)]


@dataclass(frozen=True)
class Placement:
    """A placement puts one of a LightGBM model's categoricals in a column that it could have been.

    LightGBM lists the pandas categoricals that it was fitted on in order, but does not say which columns they were.
    """

    column: int  # This counts among the booster's own columns.
    rank: int  # This counts among the categoricals.
    categories: tuple[Any, ...]
    split_as_categories: bool  # The trees split the column as categories, which is the default for a categorical.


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
