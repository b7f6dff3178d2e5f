"""Show an example with its changes marked, as in "a ⟦slow → glow⟧ start"."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from jostle.domains.text.characters import clusters, code_of, visible, words_and_gaps
from jostle.domains.text.kinds.lookalikes import LOOKALIKES

_CONTEXT = 60  # So many characters are shown on each side of a change.


class _Stretch(NamedTuple):
    old: str
    new: str


def _stretches(clean: str, example: str) -> Iterator[_Stretch]:
    """Yield both texts in whole words, as stretches that are the same in both, and stretches that differ."""
    old, new = words_and_gaps(clean), words_and_gaps(example)
    for _, *ends in SequenceMatcher(None, old, new, autojunk=len(old) > 2000).get_opcodes():
        yield _Stretch("".join(old[ends[0] : ends[1]]), "".join(new[ends[2] : ends[3]]))


def changed_spans(clean: str, example: str) -> list[_Stretch]:
    return [stretch for stretch in _stretches(clean, example) if stretch.old != stretch.new]


def _with_moved_gaps_joined(stretches: Iterable[_Stretch]) -> list[_Stretch]:
    """A letter that changes places with a space alters two words, but is one change."""
    joined: list[_Stretch] = []
    for stretch in stretches:
        if len(joined) >= 2 and stretch.old != stretch.new and joined[-1].old.isspace():
            before, gap = joined[-2:]
            if before.old + stretch.old == before.new + stretch.new:
                joined[-2:] = [_Stretch(before.old + gap.old + stretch.old, before.new + gap.new + stretch.new)]
                continue
        joined.append(stretch)
    return joined


def marked(clean: str, example: str) -> str:
    stretches, parts = _with_moved_gaps_joined(_stretches(clean, example)), []
    for position, (old, new) in enumerate(stretches):
        if old != new:
            parts.append(f"⟦{_shown(old)} → {_shown(new, beside=old)}⟧")
            continue
        characters = clusters(old)
        head, tail = _CONTEXT * (position > 0), _CONTEXT * (position < len(stretches) - 1)
        if len(characters) > head + tail + 1:
            characters = [*characters[:head], "…", *characters[len(characters) - tail :]]
        parts.append(visible("".join(characters)))
    return "".join(parts)


def _shown(words: str, beside: str = "") -> str:
    """Spell out a letter that only looks like one of those `beside` it, and show a space that could be missed."""
    if not words.strip(" "):
        return "␣" * len(words) or "∅"

    def is_disguised(letter: str) -> bool:
        twins = LOOKALIKES.get(letter, ())
        return words.count(letter) > beside.count(letter) and any(words.count(t) < beside.count(t) for t in twins)

    return "".join(code_of(letter) if is_disguised(letter) else visible(letter) for letter in words)
