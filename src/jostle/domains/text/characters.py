"""Split text into what a reader sees as characters and words, and make hidden characters visible."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import regex

_CLUSTER = regex.compile(r"\X")
_HIDDEN = regex.compile(r"[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}⟦⟧⟨⟩--[ ]]", regex.VERSION1)
# These scripts put no spaces between words, so each of their characters counts as a word.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_APOSTROPHES = "'\u2019"


def clusters(text: str) -> list[str]:
    """Return the extended grapheme clusters of Unicode's annex 29, such as a letter with its accents, or a flag."""
    if text.isascii() and "\r\n" not in text:
        return list(text)
    return list(_CLUSTER.findall(text))


def is_part_of_a_word(character: str) -> bool:
    return character[0].isalnum() and (character.isascii() or not _UNSPACED.match(character))


def word_edges(characters: Sequence[str]) -> list[int]:
    """Return the places that are not inside a word, with both ends. An apostrophe between letters is inside one."""
    inside = [is_part_of_a_word(character) for character in characters]
    for place in range(1, len(characters) - 1):
        if characters[place] in _APOSTROPHES and inside[place - 1] and inside[place + 1]:
            inside[place] = True
    count = len(characters)
    return [place for place in range(count + 1) if place in (0, count) or not (inside[place - 1] and inside[place])]


def words_and_gaps(text: str) -> list[str]:
    """Return the words, and each character between them. Joined, they give the text."""
    characters = clusters(text)
    edges = word_edges(characters)
    return ["".join(characters[start:stop]) for start, stop in pairwise(edges)]


def word_key(word: str) -> str:
    """Return the form in which words are compared, and looked up in a vocabulary."""
    return word.strip().lower()


def code_of(character: str) -> str:
    return "".join(f"⟨U+{ord(point):04X}⟩" for point in character)


def visible(text: str) -> str:
    """Spell out whatever has no shape or could steer a display, and the brackets with which reports mark changes."""
    return str(_HIDDEN.sub(lambda found: code_of(found[0]), text))


def script_of(letter: str) -> str:
    """Return the first word of a letter's Unicode name, such as "LATIN"."""
    return unicodedata.name(letter[0], "").partition(" ")[0]
