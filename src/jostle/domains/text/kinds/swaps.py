"""Words and phrases from the user's table."""

from collections.abc import Mapping, Sequence

from jostle.domains.text.characters import clusters
from jostle.domains.text.draft import FREE, SWAPPED_IN, TextDraft
from jostle.domains.text.kinds.kind import ChangeKind, Replacement


class Swaps(ChangeKind):
    """A word that was swapped in is not swapped again, since a synonym's synonym may be no synonym."""

    name = "swaps"
    nouns = "swapped word", "swapped words"
    mark = SWAPPED_IN

    def __init__(self, table: Mapping[str, Sequence[str]]) -> None:
        """The keys of `table` are in lower case."""
        self._table, self._longest = table, max(map(len, table))

    def replacements(self, draft: TextDraft, place: int) -> list[Replacement]:
        if place not in draft.word_edges:
            return []
        found: list[Replacement] = []
        for stop in range(place + 1, min(place + self._longest, len(draft.characters)) + 1):
            if draft.marks[stop - 1] != FREE:
                break
            if stop in draft.word_edges:
                old = "".join(draft.characters[place:stop])
                options = (_in_the_case_of(old, new) for new in self._table.get(old.lower(), ()))
                found += [(stop - place, tuple(clusters(new))) for new in options if new != old]
        return found

    def describe(self) -> str:
        return f"replace one of the table's {len(self._table):,} words or phrases, never twice in one place"


def _in_the_case_of(old: str, new: str) -> str:
    if old.isupper() and len(old) > 1:
        return new.upper()
    return new[:1].upper() + new[1:] if old[0].isupper() else new
