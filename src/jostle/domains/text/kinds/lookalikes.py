"""Letters of another script that look the same."""

from jostle.domains.text.draft import TextDraft
from jostle.domains.text.kinds.kind import ChangeKind, Replacement

# Each Latin letter has the code points of Cyrillic (04xx, 05xx) and Greek (03xx) letters that most fonts draw alike.
# They are a small part of the confusables of Unicode Technical Standard 39.
_TWINS = {
    "a": "0430", "c": "0441 03F2", "d": "0501", "e": "0435", "h": "04BB", "i": "0456", "j": "0458 03F3",
    "o": "043E 03BF", "p": "0440", "q": "051B", "s": "0455", "v": "03BD", "w": "051D", "x": "0445", "y": "0443",
    "A": "0410 0391", "B": "0412 0392", "C": "0421", "E": "0415 0395", "H": "041D 0397", "I": "0406 0399",
    "J": "0408", "K": "041A 039A", "M": "041C 039C", "N": "039D", "O": "041E 039F", "P": "0420 03A1", "S": "0405",
    "T": "0422 03A4", "X": "0425 03A7", "Y": "04AE 03A5", "Z": "0396",
}  # fmt: skip
_GROUPS = [[latin, *(chr(int(code, 16)) for code in codes.split())] for latin, codes in _TWINS.items()]
LOOKALIKES = {letter: [other for other in group if other != letter] for group in _GROUPS for letter in group}


class Lookalikes(ChangeKind):
    name = "lookalikes"
    nouns = "lookalike", "lookalikes"

    def replacements(self, draft: TextDraft, place: int) -> list[Replacement]:
        twins = LOOKALIKES.get(draft.characters[place], []) if draft.is_open(place) else []
        return [(1, (twin,)) for twin in twins]

    def describe(self) -> str:
        return "replace a Latin, Cyrillic or Greek letter by one of another of these scripts that looks the same"
