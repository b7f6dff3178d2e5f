"""List every text within so many moves, count them, and ask about them all."""

from collections.abc import Iterator
from enum import Enum
from hashlib import blake2b
from itertools import islice

import numpy as np

from jostle.domains.text.draft import Move, TextDraft
from jostle.domains.text.search.inquiry import Asking, Inquiry, Key
from jostle.domains.text.search.take_back import settle
from jostle.domains.text.threat import TextThreat

_MOST_AT_ONCE, _CHARACTERS_AT_ONCE = 512, 2**17
# Listing costs time even where the texts turn out to be the same, so at most so many are listed for each query left.
_LISTED_FOR_A_QUERY = 12


class Ending(Enum):
    """An enumeration ends in one of these ways."""

    SAFE = "every text got a usable reply, and none fooled the model"
    BROKEN = "it found an example"
    IN_DOUBT = "a reply was missing or unusable, or a success did not hold"


def most_at_once(draft: TextDraft) -> int:
    return max(1, min(_MOST_AT_ONCE, _CHARACTERS_AT_ONCE // max(1, len(draft.text))))


def _all_moves(threat: TextThreat, clean: TextDraft, depth: int) -> Iterator[tuple[TextDraft, list[Move]]]:
    """Yield every draft of under `depth` moves, with a few of its moves at a time."""
    seen = set[bytes]()

    def visit(draft: TextDraft) -> Iterator[tuple[TextDraft, list[Move]]]:
        places = range(len(draft.characters) + 1)
        moves = threat.moves(draft, places)
        while some := list(islice(moves, most_at_once(draft))):
            yield draft, some
        if len(draft.moves) + 1 == depth:
            return
        for move in threat.moves(draft, places):
            child = threat.after(draft, move)
            # Two drafts with the same text may still allow different moves, so all of their state is compared.
            state = blake2b(repr((child.characters, child.marks, child.left)).encode(), digest_size=16).digest()
            if state not in seen:
                seen.add(state)
                yield from visit(child)

    return visit(clean)


def fits(threat: TextThreat, inquiry: Inquiry, depth: int, queries: int, counts: list[list[int]]) -> bool:
    """Return true if so many queries are enough for the texts within `depth` moves that have not been asked about."""
    if depth == 1 and sum(map(sum, counts)) <= queries:
        return True
    new, listed = set[Key](), 0
    for draft, moves in _all_moves(threat, inquiry.clean, depth):
        new |= inquiry.new_keys(draft.texts_after(moves))
        listed += len(moves)
        if len(new) > queries or listed > _LISTED_FOR_A_QUERY * (queries + inquiry.asked):
            return False
    return True


def try_all(threat: TextThreat, inquiry: Inquiry, depth: int) -> Asking[Ending]:
    ending = Ending.SAFE
    for draft, moves in _all_moves(threat, inquiry.clean, depth):
        margins = np.array((yield from inquiry.margins(draft.texts_after(moves))))
        if not (margins <= 0).all():
            ending = Ending.IN_DOUBT
        best = int(np.nan_to_num(margins, nan=-np.inf).argmax())
        inquiry.note(margins[best], threat, draft, moves[best])
        if not draft.moves:
            inquiry.note_steps(margins - inquiry.clean_margin)
        if margins[best] > 0 and (yield from settle(threat, inquiry, threat.after(draft, moves[best]), True)):
            return Ending.BROKEN
    return ending


def move_counts(threat: TextThreat, draft: TextDraft) -> list[list[int]]:
    """Return how many moves each kind has at each place."""
    places = range(len(draft.characters) + 1)
    return [[len(kind.replacements(draft, place)) for place in places] for kind in threat.kinds]


def rough_size(threat: TextThreat, counts: list[list[int]], depth: int) -> float:
    """Estimate how many texts lie within `depth` moves, as the ways to make moves at different places."""
    ways = np.ones(1)  # Entry n counts the ways to make n moves.
    for of_a_kind, limit in zip(counts, threat.limits.values()):
        own = np.zeros(min(limit, depth) + 1)
        own[0] = 1
        with np.errstate(over="ignore"):
            for count in filter(None, of_a_kind):
                own[1:] += count * own[:-1]
        ways = np.convolve(ways, own)[: depth + 1]
    return float(np.nan_to_num(ways[1:].sum(), nan=np.inf))
