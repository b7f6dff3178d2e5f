"""The moves within one word, and what has been learnt of them."""

import numpy as np

from jostle.domains.text.characters import is_part_of_a_word, word_key
from jostle.domains.text.draft import Move, TextDraft
from jostle.domains.text.search.hints import Hints, Numbers
from jostle.domains.text.threat import TextThreat

_LONGEST_WORD = 16  # A longer run of characters is searched in parts.
# What a move's place and its letter did counts as much as so many replies that showed nothing.
_PLACE_DOUBT, _LETTER_DOUBT = 1.5, 3.0
_NEW_PLACE = 0.5  # A place that was never tried gets this bonus.
_REPEATS = 1.5  # This weighs what the very same move did in another draft.
_NOT_A_PROBE = 3.0
_WORTH_SHARING = 1.0


def word_starts(draft: TextDraft) -> list[int]:
    """Return where each word starts, and where the last one stops. A word takes the spaces behind it along."""
    characters, starts = draft.characters, [0]
    for place in range(1, len(characters)):
        before, own = characters[place - 1], characters[place]
        is_unspaced = own[0].isalpha() and not is_part_of_a_word(own)
        if (before.isspace() and not own.isspace()) or is_unspaced or place - starts[-1] >= _LONGEST_WORD:
            starts.append(place)
    return [*starts, len(characters)]


def _worth_as_probes(draft: TextDraft, span: range, moves: list[Move]) -> Numbers:
    """The first move should show how much the word matters, so it had best spoil the word near its middle."""
    letters = [place for place in span if draft.characters[place].isalnum()]
    if not letters or not moves:
        return np.zeros(len(moves))
    middle = letters[(len(letters) - 1) // 2]
    spoils = np.array([move.start <= middle < move.stop for move in moves])
    return np.where(spoils | ~spoils.any(), 0.0, -_NOT_A_PROBE)


class WordMoves:
    """Drafts that have not changed this word share one of these, so each starts from what the others have learnt."""

    def __init__(self, threat: TextThreat, hints: Hints, draft: TextDraft, span: range, end: int) -> None:
        """`span` holds the word's places, and the next word stops at `end`."""
        is_last = span.stop == len(draft.characters)
        self.start, self._experience = span.start, hints.experience
        self.moves = moves = list(threat.moves(draft, range(span.start, span.stop + is_last)))
        self.kinds = np.array([move.kind for move in moves], dtype=np.int64)
        self._made = list(map(word_key, draft.parts_after(moves, span.start, span.stop)))
        self._hints = hints.of_moves(draft, span, end, moves, self._made) if moves else np.zeros(0)
        self._places = np.array([move.start - span.start for move in moves], dtype=np.int64)
        letters: dict[tuple[str, ...], int] = {}
        self._letters = np.array([letters.setdefault(move.new, len(letters)) for move in moves], dtype=np.int64)
        self._surprises, self._tried = np.zeros(len(moves)), np.zeros(len(moves))
        self._proposed = np.zeros(len(span) + 1)  # So many moves at each place have been proposed.
        self._as_probes = None if hints.slopes is not None else _worth_as_probes(draft, span, moves)

    def promise(self) -> Numbers:
        """Return how much better than the word's usual move each move is expected to do."""
        promise = self._hints + (_NEW_PLACE / np.sqrt(1 + self._proposed))[self._places]
        if self._as_probes is not None and not self._proposed.any():
            promise += self._as_probes
        if self._tried.any():
            for groups, doubt in ((self._places, _PLACE_DOUBT), (self._letters, _LETTER_DOUBT)):
                promise += (np.bincount(groups, self._surprises) / (np.bincount(groups, self._tried) + doubt))[groups]
            promise += _REPEATS * self._surprises
        return promise

    def note_proposed(self, numbers: list[int]) -> None:
        np.add.at(self._proposed, self._places[numbers], 1)

    def learn(self, numbers: list[int], surprises: Numbers) -> None:
        """Record how much better than expected some moves did."""
        self._surprises[numbers], self._tried[numbers] = surprises, 1
        for position in np.flatnonzero(surprises > _WORTH_SHARING).tolist():
            self._experience.making[self._made[numbers[position]]] = float(surprises[position])
