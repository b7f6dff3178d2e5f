"""Any edit of one character."""

from collections.abc import Sequence

from jostle.domains.text.characters import visible
from jostle.domains.text.draft import TextDraft
from jostle.domains.text.kinds.kind import ChangeKind, Replacement, slips

LOWER_CASE = "abcdefghijklmnopqrstuvwxyz"


class Edits(ChangeKind):
    name = "edits"
    nouns = "edit", "edits"

    def __init__(self, alphabet: Sequence[str]) -> None:
        self._alphabet = alphabet
        self._insertions: list[Replacement] = [(0, (letter,)) for letter in alphabet]

    def replacements(self, draft: TextDraft, place: int) -> list[Replacement]:
        return slips(draft, place, self._alphabet) + self._insertions

    def describe(self) -> str:
        letters = "".join(self._alphabet)
        which = "a to z" if letters == LOWER_CASE else f'"{visible(letters)}"'
        return f"insert or substitute one of {which}, delete a character, or exchange two neighbours"
