"""A beam search that widens with each round, so that it finds some example early and a shorter one later."""

import random
from dataclasses import replace

import numpy as np

from jostle.domains.text.draft import TextDraft
from jostle.domains.text.search.enumeration import most_at_once
from jostle.domains.text.search.frontier import Frontier
from jostle.domains.text.search.hints import Hints
from jostle.domains.text.search.inquiry import Asking, Inquiry
from jostle.domains.text.search.take_back import settle
from jostle.domains.text.threat import TextThreat

_FIRST_WIDTH = 3  # In the first round, each draft tries so many moves. That doubles with each round.
_FIRST_LOOK = 0.55  # With no gradient, each word is tried once at first, within this share of the budget.
_PATIENCE = 2  # A round ends once so many further moves have gained nothing, which leaves queries for a wider one.
_ROUNDS_ON_GRADIENTS_ALONE = 3
_CHARACTERS_KEPT = 2**17  # Drafts are kept from round to round up to this size in all, and then the oldest go.
_WIDEST_BEAM = 6
_BATCH_SHARE = 6  # A batch holds one move for every so many that its draft has tried.
_PROPOSALS_FOR_A_QUERY = 3  # Texts that the model has seen cost no query, so this bounds the time that they take.


class BeamSearch:
    def __init__(self, threat: TextThreat, inquiry: Inquiry, hints: Hints, draws: random.Random) -> None:
        self._threat, self._inquiry, self._draws = threat, inquiry, draws
        self._root = Frontier.of_clean(threat, hints, inquiry.clean, inquiry.clean_margin)
        # A gradient can overlook a word altogether, so later rounds also search as if there were none.
        self._second_root = None
        if hints.slopes is not None:
            self._second_root = Frontier.of_clean(
                threat, replace(hints, slopes=None), inquiry.clean, inquiry.clean_margin
            )
        self._frontiers: dict[str, Frontier] = {}  # These are by their texts.
        self._round = self._proposed = 0
        self._last_query = self._last_proposal = self._polish = 0

    @property
    def most_moves(self) -> int:
        """A draft with more moves than this would be no news."""
        example = self._inquiry.example
        return self._threat.most_moves if example is None else len(example.moves) - 1

    def run(self, queries: int, polish: int) -> Asking[None]:
        """Spend up to so many queries. From the first example on, `polish` go to finding one with fewer moves."""
        self._allow(queries)
        self._polish = polish
        while self._room():
            before = self._proposed
            yield from self._one_round()
            self._round += 1
            if self._proposed == before:
                break
        self._root.share_levels()

    def _allow(self, queries: int) -> None:
        self._last_query = self._inquiry.asked + queries
        self._last_proposal = self._proposed + _PROPOSALS_FOR_A_QUERY * queries

    def _room(self) -> int:
        inquiry = self._inquiry
        room = min(inquiry.left, self._last_query - inquiry.asked, self._last_proposal - self._proposed)
        return max(0, room) if self.most_moves else 0

    def _one_round(self) -> Asking[None]:
        width = _FIRST_WIDTH * 2 ** min(self._round, 20)
        first_look = 0 if self._round or self._second_root is not None else int(_FIRST_LOOK * self._inquiry.left)
        yield from self._explore(self._root, max(width, min(self._root.word_count, first_look)))
        beam = [self._root]
        if self._second_root is not None and self._round >= _ROUNDS_ON_GRADIENTS_ALONE:
            beam.append(self._second_root)
            yield from self._explore(self._second_root, 2 * width)
        if not self._inquiry.has_seen_a_change:
            yield from self._wander(width)
            return
        depth, margins = 1, [self._root.margin]
        while depth < self.most_moves and self._room():
            beam, depth = self._next_beam(beam), depth + 1
            margins.append(beam[0].margin if beam else -np.inf)
            if depth > _PATIENCE + 1 and margins[-1] <= margins[-1 - _PATIENCE]:
                return
            for rank, frontier in enumerate(beam, 1):
                yield from self._explore(frontier, width // rank)

    def _next_beam(self, beam: list[Frontier]) -> list[Frontier]:
        """Return the best drafts with one move more. No two have changed just the same words."""
        ranked = sorted(
            ((child, parent) for parent in beam for child in parent.children.values() if child.margin <= 0),
            key=lambda pair: -pair[0].margin,
        )
        chosen: dict[tuple[int, ...], Frontier] = {}
        for child, parent in ranked:
            if len(chosen) == min(1 + self._round // 2, _WIDEST_BEAM):
                break
            if (words := parent.words_changed_by(child)) not in chosen:
                (text,) = parent.draft.texts_after([child.trial.move])
                known = self._frontiers.get(text)
                if known is None or len(known.draft.moves) != len(parent.draft.moves) + 1:
                    known = self._frontiers[text] = parent.after(child)
                chosen[words] = known
        while len(self._frontiers) * len(self._inquiry.clean.characters) > _CHARACTERS_KEPT:
            del self._frontiers[next(iter(self._frontiers))]
        return list(chosen.values())

    def _explore(self, frontier: Frontier, count: int) -> Asking[None]:
        inquiry, draft, stop = self._inquiry, frontier.draft, frontier.proposed + count
        while frontier.proposed < stop and len(draft.moves) < self.most_moves and (room := self._room()):
            size = min(1 + frontier.proposed // _BATCH_SHARE, stop - frontier.proposed, room, most_at_once(draft))
            if not (trials := frontier.propose(size)):
                return
            self._proposed += len(trials)
            margins = np.array((yield from inquiry.margins(draft.texts_after([trial.move for trial in trials]))))
            frontier.learn(trials, margins)
            inquiry.note_steps(margins - frontier.margin)
            best = int(np.nan_to_num(margins, nan=-np.inf).argmax())
            inquiry.note(margins[best], self._threat, draft, trials[best].move)
            if margins[best] > 0:
                yield from self._settle(self._threat.after(draft, trials[best].move))

    def _wander(self, count: int) -> Asking[None]:
        """Where the replies show no way forward, as with labels alone, make all the allowed moves at random."""
        inquiry = self._inquiry
        while count and self.most_moves > 1 and (room := self._room()):
            size = min(count, room, 1 + self._proposed // _BATCH_SHARE, most_at_once(inquiry.clean))
            drafts = [self._random_draft() for _ in range(size)]
            count, self._proposed = count - size, self._proposed + size
            margins = np.nan_to_num((yield from inquiry.margins([draft.text for draft in drafts])), nan=-np.inf)
            if margins.max() > 0:
                yield from self._settle(drafts[int(margins.argmax())])

    def _random_draft(self) -> TextDraft:
        draft, draws = self._inquiry.clean, self._draws
        for _ in range(self.most_moves):
            count = len(draft.characters) + 1
            first = draws.randrange(count)
            options = (list(self._threat.moves(draft, [(first + step) % count])) for step in range(count))
            if not (moves := next(filter(None, options), None)):
                break
            draft = self._threat.after(draft, draws.choice(moves))
        return draft

    def _settle(self, success: TextDraft) -> Asking[None]:
        is_first = self._inquiry.example is None
        if (yield from settle(self._threat, self._inquiry, success)) and self._inquiry.example is not None:
            self._root.favour([move.start for move in self._inquiry.example.moves])
            if is_first:
                self._allow(self._polish)
