"""A text on its way from the clean input to an example."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from jostle.domains.text.characters import word_edges

FREE, PROTECTED, SWAPPED_IN = range(3)  # Each character of a draft has one of these marks.


class Move(NamedTuple):
    """A move is one change: it puts `new` in place of the characters from `start` up to `stop`."""

    kind: int  # This is the position of its kind in the threat.
    start: int
    number: int  # This is its position among the moves that its kind has at `start`.
    stop: int
    new: tuple[str, ...]

    @property
    def growth(self) -> int:
        return len(self.new) - (self.stop - self.start)


@dataclass(frozen=True)
class TextDraft:
    """The text is split once, so a character that a move puts in stays a character of its own."""

    characters: tuple[str, ...]  # These are grapheme clusters. A protected span is held as a single one.
    marks: bytes
    left: tuple[int, ...]  # Each kind may make so many more moves.
    moves: tuple[Move, ...] = ()

    @cached_property
    def text(self) -> str:
        return "".join(self.characters)

    @cached_property
    def offsets(self) -> list[int]:
        """These say where each character starts in `text`, and where the last one ends."""
        return [0, *accumulate(map(len, self.characters))]

    @cached_property
    def word_edges(self) -> frozenset[int]:
        return frozenset(word_edges(self.characters))

    def is_open(self, place: int) -> bool:
        """Return true if there is a character at this place, and it may be changed."""
        return 0 <= place < len(self.marks) and self.marks[place] != PROTECTED

    def texts_after(self, moves: list[Move]) -> list[str]:
        """Return the text that each of these moves would make."""
        return self.parts_after(moves, 0, len(self.characters))

    def parts_after(self, moves: list[Move], first: int, end: int) -> list[str]:
        """Return what each of these moves would make of the characters from `first` up to `end`."""
        text, at, join = self.text, self.offsets, "".join
        left, right = at[first], at[end]
        return [text[left : at[start]] + join(new) + text[at[stop] : right] for _, start, _, stop, new in moves]

    def after(self, move: Move, mark: int) -> "TextDraft":
        return TextDraft(
            self.characters[: move.start] + move.new + self.characters[move.stop :],
            self.marks[: move.start] + bytes([mark]) * len(move.new) + self.marks[move.stop :],
            tuple(count - (kind == move.kind) for kind, count in enumerate(self.left)),
            (*self.moves, move),
        )
