"""The whole search for one input: a guided look, then every text if they fit the budget, and else a longer look."""

from dataclasses import dataclass

from jostle.domains.text.search.beam import BeamSearch
from jostle.domains.text.search.enumeration import Ending, fits, move_counts, rough_size, try_all
from jostle.domains.text.search.inquiry import Asking, Inquiry
from jostle.domains.text.threat import TextThreat

_LEAST_LOOK = 300  # The guided look gets so many queries, or else the next share of the single moves.
_LOOK_SHARE = 0.15


@dataclass(frozen=True)
class Aims:
    seeks_fewest: bool
    enumerates: bool
    spares_queries: bool  # If false, single moves are simply all tried, where they are the whole threat and fit.
    polish: int  # Once there is an example, so many queries go to finding one with fewer moves.


@dataclass(frozen=True)
class Extent:
    """This says how far the search of one input got."""

    safe_moves: int  # Every text within so many moves was tried, and none fooled the model.
    share_tried: float  # This is an estimate, for the texts that could still change the result.


def pursue(threat: TextThreat, inquiry: Inquiry, search: BeamSearch, aims: Aims) -> Asking[Extent]:
    counts = move_counts(threat, inquiry.clean)
    if not (singles := sum(map(sum, counts))):
        return Extent(threat.most_moves, 1.0)
    is_plain = aims.enumerates and not aims.spares_queries and threat.most_moves == 1 and singles <= inquiry.left
    if not is_plain:
        yield from search.run(max(_LEAST_LOOK, int(_LOOK_SHARE * singles)), aims.polish)
    safe = 0
    if aims.enumerates and (aims.seeks_fewest or inquiry.example is None):
        safe = yield from _enumerate(threat, inquiry, search, aims, counts)
    if safe < search.most_moves and inquiry.example is None:
        yield from search.run(inquiry.left, aims.polish)
        if aims.enumerates and aims.seeks_fewest and inquiry.example is not None:
            safe = max(safe, (yield from _enumerate(threat, inquiry, search, aims, counts)))
    return Extent(safe, inquiry.asked / max(1.0, rough_size(threat, counts, search.most_moves)))


def _enumerate(
    threat: TextThreat, inquiry: Inquiry, search: BeamSearch, aims: Aims, counts: list[list[int]]
) -> Asking[int]:
    """Try every text, one depth after another, and return the depth within which none fools the model."""
    safe = 0
    for depth in range(1, threat.most_moves + 1) if aims.seeks_fewest else sorted({1, threat.most_moves}):
        if depth > search.most_moves:
            break
        # A depth that cannot settle the input leaves half of the queries to the search that follows.
        can_settle = depth == search.most_moves or inquiry.example is not None
        if not fits(threat, inquiry, depth, inquiry.left if can_settle else inquiry.left // 2, counts):
            if aims.seeks_fewest:
                break
            continue
        if (yield from try_all(threat, inquiry, depth)) is not Ending.SAFE:
            break
        safe = depth
    return safe
