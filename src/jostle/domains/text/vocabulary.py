"""The words that the data and the model know, and how they are spelt."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

_USUAL_SHARE = 0.005  # A pair of letters is not odd at all if it makes up this share of all pairs.
_UNSEEN = 0.3  # A pair that never occurs counts as so much of one that occurs once.


class Vocabulary:
    def __init__(self, words: Iterable[str]) -> None:
        """The words are in lower case."""
        self.words = frozenset(words)
        self._pairs = Counter(pair for word in self.words for pair in pairwise(f" {word} "))
        self._usual = max(_UNSEEN, _USUAL_SHARE * self._pairs.total())
        self._known: dict[str, float] = {}

    def oddness(self, letters: str) -> float:
        """Return how unlike the known words a few letters are, as a sum of logarithms over their pairs."""
        if letters not in self._known:
            counts = (self._pairs[pair] + _UNSEEN for pair in pairwise(letters.lower()))
            self._known[letters] = sum(math.log(self._usual / count) for count in counts if count < self._usual)
        return self._known[letters]
