"""Take back the moves that a success does not need."""

from jostle.domains.text.draft import TextDraft
from jostle.domains.text.search.inquiry import Asking, Inquiry
from jostle.domains.text.threat import TextThreat


def settle(threat: TextThreat, inquiry: Inquiry, success: TextDraft, by_enumeration: bool = False) -> Asking[bool]:
    """Shorten a draft that fooled the model, and claim it. Return true if the input has a shorter example for that."""
    shortened = yield from _shortened(threat, inquiry, success)
    for draft in dict.fromkeys([shortened, success]):
        is_news = inquiry.example is None or len(draft.moves) < len(inquiry.example.moves)
        if is_news and inquiry.claim(draft, by_enumeration):
            return True
    return False


def _shortened(threat: TextThreat, inquiry: Inquiry, draft: TextDraft) -> Asking[TextDraft]:
    position = 0
    while position < len(draft.moves) > 1:
        trial = without(threat, inquiry.clean, draft, position)
        (margin,) = yield from inquiry.margins([trial.text])
        if margin > 0:
            draft = trial
        else:
            position += 1
    return draft


def without(threat: TextThreat, clean: TextDraft, draft: TextDraft, position: int) -> TextDraft:
    """Return the draft without one of its moves, and without any later one that cannot be made then."""
    result = clean
    for move in draft.moves[:position]:
        result = threat.after(result, move)
    dropped = draft.moves[position]
    end = dropped.start + len(dropped.new)  # What the dropped move put in ends here, as the later moves see it.
    for move in draft.moves[position + 1 :]:
        is_behind = move.start >= end
        if (same := threat.same_move(result, move, -dropped.growth if is_behind else 0)) is not None:
            result = threat.after(result, same)
        if not is_behind:
            end += move.growth
    return result
