"""Characters that take no room."""

from jostle.domains.text.draft import TextDraft
from jostle.domains.text.kinds.kind import ChangeKind, Replacement

# These are the zero-width space, non-joiner and joiner, from Unicode's block of general punctuation.
INVISIBLE = "\u200b\u200c\u200d"
_INSERTIONS: list[Replacement] = [(0, (character,)) for character in INVISIBLE]


class Invisible(ChangeKind):
    name = "invisible"
    nouns = "invisible character", "invisible characters"

    def replacements(self, draft: TextDraft, place: int) -> list[Replacement]:
        return _INSERTIONS

    def describe(self) -> str:
        return "insert U+200B, U+200C or U+200D, which have no width"
