"""What is known of a move before it is tried: from its form, from other inputs, and from the model's gradient.

A hint is the logarithm of how much likelier a move is to fool the model. Hints only order the search. Their weights
were fitted on DistilBERT, on sentences that the benchmark does not use.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from jostle.domains.text.characters import word_key
from jostle.domains.text.draft import Move, TextDraft
from jostle.domains.text.vocabulary import Vocabulary

Numbers = NDArray[np.float64]

_STARTS_THE_WORD, _JOINS_WORDS, _MAKES_A_WORD = 0.5, 0.3, 0.9
_ODD_SPELLING = 0.3
_LENGTH, _GRADIENT_SIZE = 0.25, 0.67  # These weigh the logarithms of a word's length and of its gradient's size.
_TOKEN_PULL = 0.55  # This is for each deviation by which a token pulls toward the wrong class.
_TOKEN_COST = 0.65  # A word that falls into more tokens means less.
_REMEMBERED = 0.7  # This share of what a word did for other inputs is expected again.
_SHORTEST_WORD = 3


@dataclass
class Experience:
    """Inputs that are pushed toward the same class share this. Both dicts go by a word in lower case."""

    changing: dict[str, float] = field(default_factory=dict)  # Changing the word did so much better than others.
    making: dict[str, float] = field(default_factory=dict)  # Making the word did so much better than other moves.


@dataclass(frozen=True)
class Slopes:
    """This is what the gradients at the embeddings say about one input."""

    sizes: Numbers  # This has the squared size of the gradient at each code point where a token ends.
    pulls: Numbers  # Each token of the vocabulary pulls so many deviations toward the wrong class.
    pieces: Callable[[Sequence[str]], list[list[int]]]  # This returns the tokens of strings.


@dataclass(frozen=True)
class Hints:
    vocabulary: Vocabulary
    experience: Experience
    slopes: Slopes | None

    def of_words(self, draft: TextDraft, edges: Sequence[int]) -> Numbers:
        """Return how much each word of the clean text is expected to matter."""
        spans = [slice(draft.offsets[start], draft.offsets[stop]) for start, stop in pairwise(edges)]
        if self.slopes is not None:
            sizes = np.sqrt([self.slopes.sizes[span].sum() for span in spans])
            levels: Numbers = _GRADIENT_SIZE * np.log(sizes + 1e-3 * sizes.max() + 1e-30)
        else:
            words, changing = [word_key(draft.text[span]) for span in spans], self.experience.changing
            levels = np.array([_LENGTH * math.log(1 + len(one)) + _REMEMBERED * changing.get(one, 0) for one in words])
        return levels - float(levels.mean())

    def of_moves(self, draft: TextDraft, span: range, end: int, moves: list[Move], made: list[str]) -> Numbers:
        """Return a hint for each move in a word's `span`. `made` has the words that they make.

        The next word stops at `end`. It is tokenized too, since a move may join the two.
        """
        known, making = self.vocabulary.words, self.experience.making
        hints = np.array(
            [_MAKES_A_WORD * (len(word) >= _SHORTEST_WORD and word in known) + making.get(word, 0) for word in made]
        )
        starts, stops = np.array([move.start for move in moves]), np.array([move.stop for move in moves])
        hints += _STARTS_THE_WORD * (starts == span.start)
        if draft.characters[span.stop - 1 : span.stop] == (" ",):
            hints += _JOINS_WORDS * (stops >= span.stop)
        if self.slopes is None:
            hints -= _ODD_SPELLING * self._added_oddness(draft, moves)
        else:
            lead = " " if span.start else ""  # Many tokenizers take a space as the start of the word behind it.
            window = "".join(draft.characters[span.start : end])
            texts = [lead + one for one in (window, *draft.parts_after(moves, span.start, end))]
            pull, pieces = self.slopes.pulls.item, self.slopes.pieces(texts)
            totals = np.array([_TOKEN_PULL * sum(map(pull, tokens)) - _TOKEN_COST * len(tokens) for tokens in pieces])
            hints += totals[1:] - totals[0]
        return hints

    def _added_oddness(self, draft: TextDraft, moves: list[Move]) -> Numbers:
        """A move that keeps a word pronounceable is likelier to make one that means something to the model."""
        text, at, oddness, added = f" {draft.text} ", draft.offsets, self.vocabulary.oddness, []
        for _, start, _, stop, new in moves:
            old = text[at[start] : at[stop] + 2]
            added.append(oddness(old[0] + "".join(new) + old[-1]) - oddness(old))
        return np.array(added).clip(min=0)
