"""All that a search may do with the model, for one input: ask about texts, and claim an example."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from jostle.domains.text.draft import Move, TextDraft
from jostle.domains.text.threat import TextThreat

_Result = TypeVar("_Result")
Key = str | bytes


class Heard(NamedTuple):
    """This is the model's reply to a text."""

    margin: float  # It is positive where the model is fooled, and NaN if there is no usable reply.
    answer: int  # This column of the scores is the highest.


# A search yields texts that are new to the model, and is sent their margins and their answers.
Asking = Generator[list[str], tuple[list[float], list[int]], _Result]


class Inquiry:
    """An inquiry remembers every reply, so that nothing is asked twice, and holds the search to its budget."""

    def __init__(
        self,
        clean: TextDraft,
        heard: Heard,
        keys: Callable[[Sequence[str]], list[Key]],
        queries_left: Callable[[], int],
        verify: Callable[[TextDraft, Heard, bool], bool],
    ) -> None:
        self.clean, self.clean_margin, self._keys = clean, heard.margin, keys
        self._queries_left, self._verify = queries_left, verify
        (key,) = keys([clean.text])
        self._margins, self._answers = {key: heard.margin}, {key: heard.answer}
        self.left = queries_left()
        self.example: TextDraft | None = None  # This is the verified example with the fewest moves.
        self.closest, self.closest_margin = clean, heard.margin  # This is the draft that came nearest to being one.
        self.largest_step = 0.0  # No single move was seen to gain more of the margin.
        self.has_seen_a_change = False

    @property
    def asked(self) -> int:
        return len(self._margins) - 1

    def new_keys(self, texts: Sequence[str]) -> set[Key]:
        return {key for key in self._keys(texts) if key not in self._margins}

    def margins(self, texts: list[str]) -> Asking[list[float]]:
        """Return each text's margin. It is NaN if the reply was unusable, or if the budget did not reach so far."""
        known, keys = self._margins, self._keys(texts)
        new = {key: text for key, text in zip(keys, texts) if key not in known}
        if len(new) > self.left:
            new = dict(list(new.items())[: max(0, self.left)])
        if new:
            margins, answers = yield list(new.values())
            known.update(zip(new, margins))
            self._answers.update(zip(new, answers))
            self.left -= len(new)
        return [known.get(key, math.nan) for key in keys]

    def heard(self, draft: TextDraft) -> Heard:
        (key,) = self._keys([draft.text])
        return Heard(self._margins[key], self._answers[key])

    def note(self, margin: float, threat: TextThreat, draft: TextDraft, move: Move) -> None:
        """Keep what a move makes of a draft, if it is the closest so far."""
        if margin > self.closest_margin:
            self.closest, self.closest_margin = threat.after(draft, move), margin

    def note_steps(self, gains: NDArray[np.float64]) -> None:
        """Record how far some single moves changed the margin."""
        self.largest_step = float(np.fmax.reduce(gains, initial=self.largest_step))
        self.has_seen_a_change |= bool((np.abs(gains) > 0).any())

    def claim(self, draft: TextDraft, by_enumeration: bool = False) -> bool:
        """Have a draft that fooled the model verified, and return true if it is now the input's example."""
        holds = self._verify(draft, self.heard(draft), by_enumeration)
        self.left = self._queries_left()
        if holds:
            self.example = draft
        return holds
