"""Choose which moves to try on one draft. This is a bandit whose arms are the words."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jostle.domains.text.characters import word_key
from jostle.domains.text.draft import Move, TextDraft
from jostle.domains.text.search.hints import Hints, Numbers
from jostle.domains.text.search.words import WordMoves, word_starts
from jostle.domains.text.threat import TextThreat

_LEVEL = 1.5  # This weighs a word's level against the promise of its best move.
_NEW_WORD = 4.0  # A word that was never tried gets this bonus, or the next where gradients have ranked the words.
_NEW_WORD_WITH_SLOPES = 0.5
_WEARINESS, _WEARY_AFTER = 0.8, 10  # A word's worth falls with the moves that it has had, since its best come first.
_WORD_DOUBT = 0.7  # A word's expected level counts as much as so many replies.
_UNSEEN_PROMISE, _UNSEEN_PROMISE_WITH_SLOPES = (
    1.2,
    4.0,
)  # A word's best move is taken to promise this, until it is known.
_LEAST_SHARE = 0.01  # A gain under this share of the margin counts as none.
_LOSS_SHARE = 0.3  # A move that makes the model surer still shows that its word matters, by this share.
_SPENT = 1.0  # A word that has been changed has so much less of a level left.
_INHERITED = 2  # A draft first tries so many of the moves that helped the draft before it.
_TURNS = 8  # A proposal is put together in at most about so many turns.


class Trial(NamedTuple):
    word: int
    number: int  # This is its position among the word's moves.
    move: Move


class Child(NamedTuple):
    margin: float
    trial: Trial


class Frontier:
    """A word's *level* is the mean logarithm of what its moves gain, as a share of the margin that is left."""

    def __init__(
        self,
        threat: TextThreat,
        hints: Hints,
        draft: TextDraft,
        margin: float,
        edges: NDArray[np.int64],
        levels: Numbers,
    ) -> None:
        self.draft, self.margin, self._threat, self._hints = draft, margin, threat, hints
        self._edges, self._expected = edges, levels
        count = len(levels)
        self._words: dict[int, WordMoves] = {}
        self._changed: tuple[int, ...] = ()  # The draft's moves were made in these words.
        self._inherited: list[Trial] = []  # These helped the draft before this one, and the last helped most.
        self._untried: dict[int, NDArray[np.bool_]] = {}
        unseen = _UNSEEN_PROMISE if hints.slopes is None else _UNSEEN_PROMISE_WITH_SLOPES
        self._promise = np.full(count, unseen)  # This is for each word's best untried move.
        self._sums, self._replies, self._proposed = np.zeros(count), np.zeros(count), np.zeros(count)
        self.children: dict[int, Child] = {}  # These are the best moves so far, by their words.

    @staticmethod
    def of_clean(threat: TextThreat, hints: Hints, draft: TextDraft, margin: float) -> "Frontier":
        edges = word_starts(draft)
        return Frontier(threat, hints, draft, margin, np.array(edges), hints.of_words(draft, edges))

    def after(self, child: Child) -> "Frontier":
        word, _, move = child.trial
        edges = self._edges.copy()
        edges[word + 1 :] = np.maximum(edges[word + 1 :] + move.growth, move.start)
        draft = self._threat.after(self.draft, move)
        frontier = Frontier(self._threat, self._hints, draft, child.margin, edges, self._levels())
        frontier._changed = (*self._changed, word)
        frontier._expected[word] -= _SPENT
        helped = (one for one in self.children.values() if one.margin > self.margin and one.trial.word != word)
        frontier._inherited = [one.trial for one in sorted(helped, key=lambda one: one.margin)][-_INHERITED:]
        frontier._words = {other: moves for other, moves in self._words.items() if other != word}
        for other in frontier._words:
            frontier._refresh(other)
        return frontier

    @property
    def word_count(self) -> int:
        return len(self._expected)

    @property
    def proposed(self) -> int:
        return int(self._proposed.sum())

    def words_changed_by(self, child: Child) -> tuple[int, ...]:
        return tuple(sorted((*self._changed, child.trial.word)))

    def favour(self, places: list[int]) -> None:
        """Expect more of the words at these places."""
        words = np.searchsorted(self._edges, places, side="right") - 1
        self._expected[words.clip(0, self.word_count - 1)] += 1

    def propose(self, count: int) -> list[Trial]:
        """Return up to so many untried moves, the most promising first. There are none once all have been tried."""
        levels, trials = _LEVEL * self._levels(), list[Trial]()
        bonus = _NEW_WORD if self._hints.slopes is None else _NEW_WORD_WITH_SLOPES
        while self._inherited and len(trials) < count:
            word, number, _ = self._inherited.pop()
            trials += self._trials(word, [number])
            self._refresh(word)
        while len(trials) < count:
            weariness = _WEARINESS * np.log1p(self._proposed / _WEARY_AFTER)
            worth = levels + self._promise + bonus / np.sqrt(1 + self._proposed) - weariness
            if worth[word := int(worth.argmax())] == -np.inf:
                break
            if word in self._words:
                share = min(count // _TURNS, int(self._proposed[word]), count - len(trials))
                trials += self._take(word, max(1, share))
            else:
                start, stop, end = (int(self._edges[min(word + n, self.word_count)]) for n in range(3))
                self._words[word] = WordMoves(self._threat, self._hints, self.draft, range(start, stop), end)
                self._refresh(word)
        return trials

    def learn(self, trials: list[Trial], margins: Numbers) -> None:
        shares = (margins - self.margin) / max(-self.margin, 1e-9)
        results = np.log(np.where(shares > 0, shares, -_LOSS_SHARE * shares) + _LEAST_SHARE)
        by_word: dict[int, list[int]] = {}
        for position in np.flatnonzero(np.isfinite(results)).tolist():
            by_word.setdefault(trials[position].word, []).append(position)
        for word, positions in by_word.items():
            self._sums[word] += results[positions].sum()
            self._replies[word] += len(positions)
            best = positions[int(margins[positions].argmax())]
            if word not in self.children or margins[best] > self.children[word].margin:
                self.children[word] = Child(float(margins[best]), trials[best])
        for word, positions in by_word.items():
            surprises = results[positions] - self._sums[word] / self._replies[word]
            surprises = np.where(shares[positions] > 0, surprises, np.minimum(surprises, 0) - _LOSS_SHARE)
            self._words[word].learn([trials[position].number for position in positions], surprises)
            self._refresh(word)

    def share_levels(self) -> None:
        """Tell other inputs how much the words that were tried here mattered."""
        levels, changing = self._levels(), self._hints.experience.changing
        for word in np.flatnonzero(self._replies).tolist():
            key = word_key("".join(self.draft.characters[self._edges[word] : self._edges[word + 1]]))
            changing[key] = (changing.get(key, levels[word]) + levels[word]) / 2

    def _levels(self) -> Numbers:
        """Return each word's level beside the others'. It moves from what was expected to what the replies show."""
        if not (tried := self._replies > 0).any():
            return self._expected.copy()
        gaps = self._sums / np.maximum(self._replies, 1) - self._expected
        trust = self._replies / (self._replies + _WORD_DOUBT)
        return self._expected + trust * (gaps - np.average(gaps[tried], weights=trust[tried]))

    def _promises(self, word: int) -> Numbers:
        moves = self._words[word]
        if word not in self._untried:
            self._untried[word] = np.array(self.draft.left)[moves.kinds] > 0
        return np.where(self._untried[word], moves.promise(), -np.inf)

    def _refresh(self, word: int) -> None:
        self._promise[word] = self._promises(word).max(initial=-np.inf)

    def _take(self, word: int, count: int) -> list[Trial]:
        promises = self._promises(word)
        ranked = np.argsort(-promises, kind="stable")[: count + 1].tolist()
        numbers = [number for number in ranked[:count] if promises[number] > -np.inf]
        self._promise[word] = promises[ranked[count]] if len(ranked) > count else -np.inf
        return self._trials(word, numbers)

    def _trials(self, word: int, numbers: list[int]) -> list[Trial]:
        moves = self._words[word]
        self._untried[word][numbers] = False
        self._proposed[word] += len(numbers)
        moves.note_proposed(numbers)
        if not self.draft.moves:
            return [Trial(word, number, moves.moves[number]) for number in numbers]
        # The word's moves may have been listed for an earlier draft, in which it stood elsewhere.
        shift = int(self._edges[word]) - moves.start
        found = ((number, self._threat.same_move(self.draft, moves.moves[number], shift)) for number in numbers)
        return [Trial(word, number, move) for number, move in found if move is not None]
