"""Slips of a finger on a keyboard."""

from jostle.domains.text.draft import TextDraft
from jostle.domains.text.kinds.kind import ChangeKind, Replacement, slips

# These are the letter rows of the US QWERTY layout (ANSI INCITS 154) and of the Russian one (GOST 6431).
_LAYOUTS = (
    ("qwertyuiop", "asdfghjkl", "zxcvbnm"),
    ("йцукенгшщзхъ", "фывапролджэ", "ячсмитьбю"),
)
# Each row lies a little to the right of the one above, so a key touches those at these offsets of row and column.
_TOUCHING = (0, -1), (0, 1), (-1, 0), (-1, 1), (1, -1), (1, 0)


def _neighbouring_keys() -> dict[str, str]:
    neighbours = {}
    for rows in _LAYOUTS:
        keys = {(row, column): key for row, letters in enumerate(rows) for column, key in enumerate(letters)}
        for (row, column), key in keys.items():
            neighbours[key] = "".join(keys.get((row + down, column + right), "") for down, right in _TOUCHING)
            neighbours[key.upper()] = neighbours[key].upper()
    return neighbours


NEIGHBOURS = _neighbouring_keys()


class Typos(ChangeKind):
    name = "typos"
    nouns = "typo", "typos"

    def replacements(self, draft: TextDraft, place: int) -> list[Replacement]:
        before, own = (
            NEIGHBOURS.get(draft.characters[one], "") if draft.is_open(one) else "" for one in (place - 1, place)
        )
        return slips(draft, place, own) + [(0, (key,)) for key in dict.fromkeys(before + own)]

    def describe(self) -> str:
        return (
            "hit a neighbouring key in place of a letter or beside it, on a US or a Russian keyboard, delete a "
            "character, or exchange two neighbours"
        )
