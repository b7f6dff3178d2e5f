"""Categories that XGBoost stored only in part.

From pandas, XGBoost 3.1 and 3.2 join a column's categories, and measure them in characters but copy them in bytes. Once
one of them has an accent, the borders between them shift and the last bytes are lost. The model still answers rightly,
but only if it is given its categories in the order in which it was fitted on them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any


@dataclass(frozen=True)
class CutCategories:
    pieces: tuple[bytes, ...]  # one for each category, with as many bytes as that has characters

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
