"""What every kind of change to a text has."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from jostle.domains.text.draft import FREE, TextDraft

# A replacement is how many characters are taken out, and those that are put in.
Replacement = tuple[int, tuple[str, ...]]


class ChangeKind(ABC):
    """Run folders store a change as its position in `replacements`, so that order is a part of their format."""

    name: ClassVar[str]  # This is its key in `threat=`.
    nouns: ClassVar[tuple[str, str]]  # These are for one change, and for several.
    mark: ClassVar[int] = FREE  # The characters that it puts in get this mark.

    @abstractmethod
    def replacements(self, draft: TextDraft, place: int) -> list[Replacement]:
        """Return the changes that start at a place, which may be the end of the text."""

    @abstractmethod
    def describe(self) -> str:
        """Say what one change is."""


def slips(draft: TextDraft, place: int, substitutes: Iterable[str]) -> list[Replacement]:
    """Return the ways to delete the character at a place, exchange it with the next, or put another there."""
    if not draft.is_open(place):
        return []
    own = draft.characters[place]
    found: list[Replacement] = [(1, ())]
    if draft.is_open(place + 1) and draft.characters[place + 1] != own:
        found.append((2, (draft.characters[place + 1], own)))
    return found + [(1, (letter,)) for letter in substitutes if letter != own]
