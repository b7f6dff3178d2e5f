"""Run the searches of a shard's inputs side by side, and record what they show."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch

from jostle.domains.text.codec import decode, encode
from jostle.domains.text.diagnostics.partial_search import PartialSearch, note_extent
from jostle.domains.text.draft import TextDraft
from jostle.domains.text.model import TextModel
from jostle.domains.text.search.beam import BeamSearch
from jostle.domains.text.search.gradients import Contest, slopes_of
from jostle.domains.text.search.hints import Experience, Hints
from jostle.domains.text.search.inquiry import Asking, Heard, Inquiry
from jostle.domains.text.search.pursuit import Aims, Extent, pursue
from jostle.domains.text.threat import TextThreat
from jostle.engine.objectives import Smallest
from jostle.engine.outcomes import Status
from jostle.evaluation.context import StageContext
from jostle.evaluation.strategies.enumeration import is_repeatable, record_proofs
from jostle.evaluation.tally import Family, Tally
from jostle.goals.aim import Aim, nearest_rivals
from jostle.streams import digest

_IN_FLIGHT = 32  # So many inputs are searched at once. It does not follow the batch size, so that results do not.
_CODES_IN_A_CALL = 2**20
_LEAST_FOR_A_GRADIENT = 4  # With fewer queries left, none is spent on a gradient.


class _Waiting(NamedTuple):
    row: int
    search: Asking[None]
    texts: list[str]


def search_texts(context: StageContext, enumerates: bool) -> None:
    _Searches(context, enumerates).run()


class _Searches:
    def __init__(self, context: StageContext, enumerates: bool) -> None:
        assert isinstance(context.threat, TextThreat) and isinstance(context.oracle.model, TextModel)
        self._context, self._threat, self._model = context, context.threat, context.oracle.model
        seeks_fewest, schedule = isinstance(context.plan.objective, Smallest), context.schedule
        self._aims = Aims(
            seeks_fewest=seeks_fewest,
            enumerates=enumerates and is_repeatable(context),
            spares_queries=not self._model.is_cheap,
            polish=schedule.polish_queries,
        )
        self._limit = context.ceiling
        if seeks_fewest and schedule.most_for_fewest is not None:
            self._limit = min(self._limit, schedule.most_for_fewest)
        self._safe_moves: dict[int, int] = {}

    def run(self) -> None:
        context = self._context
        context.measured[Tally].wins.setdefault(Family.GUIDED.value, set())
        searches, waiting = self._searches(), list[_Waiting]()
        while True:
            while len(waiting) < _IN_FLIGHT and (begun := next(searches, None)) is not None:
                waiting += _advanced(*begun, None)
            if not waiting:
                break
            replies = self._ask(waiting)
            waiting = [new for one, reply in zip(waiting, replies) for new in _advanced(one.row, one.search, reply)]
        if self._aims.enumerates:
            safe = {row: moves for row, moves in self._safe_moves.items() if moves}
            record_proofs(context, torch.tensor(list(safe), dtype=torch.long), torch.tensor([*safe.values()]).double())

    def _searches(self) -> Iterator[tuple[int, Asking[None]]]:
        """Texts of about the same length go together, so that little of a batch is padding."""
        context, network = self._context, self._model.network
        survivors = context.survivors
        rows = survivors[(context.x[survivors] != 0).sum(1).argsort(stable=True)].tolist()
        contests = {row: self._contest(row) for row in rows}
        affordable = {row: one for row, one in contests.items() if self._left(row) >= _LEAST_FOR_A_GRADIENT}
        slopes = {} if network is None else slopes_of(context, network, affordable)
        experience = defaultdict[int, Experience](Experience)
        for row in rows:
            hints = Hints(self._model.vocabulary, experience[contests[row][0]], slopes.get(row))
            yield row, self._search(row, hints)

    def _contest(self, row: int) -> Contest:
        outcomes = self._context.outcomes
        label = outcomes.labels[row, None]
        pair = int(nearest_rivals(outcomes.clean_scores[row, None], label, 1)), int(label)
        return pair if self._context.plan.goal.aim is Aim.LEAVE else (pair[1], pair[0])

    def _search(self, row: int, hints: Hints) -> Asking[None]:
        context, outcomes, threat = self._context, self._context.outcomes, self._threat
        scores = outcomes.clean_scores[row, None]
        clean = threat.draft_of(decode(context.x[row, None])[0])
        heard = Heard(float(context.meter.margins(torch.tensor([row]), scores)), int(scores.argmax()))
        inquiry = Inquiry(clean, heard, self._model.keys, partial(self._left, row), partial(self._verify, row))
        draws = random.Random(digest(context.plan.seed, context.streams, int(outcomes.index[row])))
        extent = yield from pursue(threat, inquiry, BeamSearch(threat, inquiry, hints, draws), self._aims)
        self._record(row, inquiry, extent)

    def _left(self, row: int) -> int:
        context = self._context
        kept = context.final_draws + context.judge.verifier.cost
        return self._limit - kept - int(context.outcomes.queries[row])

    def _ask(self, waiting: list[_Waiting]) -> list[tuple[list[float], list[int]]]:
        """Return each search's margins and answers."""
        meter, replies = self._context.meter, []
        for group in _calls(waiting):
            counts = [len(one.texts) for one in group]
            owners = torch.tensor([one.row for one in group]).repeat_interleave(torch.tensor(counts))
            scores = meter.scores_of_inputs(owners, encode([text for one in group for text in one.texts]))
            margins, answers = meter.margins(owners, scores).split(counts), scores.nan_to_num().argmax(1).split(counts)
            replies += [(margin.tolist(), answer.tolist()) for margin, answer in zip(margins, answers)]
        return replies

    def _verify(self, row: int, draft: TextDraft, heard: Heard, by_enumeration: bool) -> bool:
        context, name = self._context, (Family.ENUMERATION if by_enumeration else Family.GUIDED).value
        budget = context.ceiling - context.final_draws
        holds = context.judge.claim(row, self._threat.point_of(draft), *heard, name, budget)
        if holds:
            context.measured[Tally].wins.setdefault(name, set()).add(int(context.outcomes.index[row]))
        return holds

    def _record(self, row: int, inquiry: Inquiry, extent: Extent) -> None:
        context, outcomes = self._context, self._context.outcomes
        has_no_example = outcomes.status[row] == Status.OPEN
        if has_no_example and inquiry.closest.moves and (inquiry.closest_margin <= 0 or context.oracle.state.random):
            outcomes.keep_one(row, self._threat.point_of(inquiry.closest), *inquiry.heard(inquiry.closest))
        self._safe_moves[row] = extent.safe_moves
        is_measured = extent.safe_moves > 0 and inquiry.largest_step > 0
        steps_needed = -inquiry.clean_margin / inquiry.largest_step if is_measured else math.nan
        note_extent(context.measured[PartialSearch], int(outcomes.index[row]), extent.share_tried, steps_needed)


def _advanced(row: int, search: Asking[None], reply: tuple[list[float], list[int]] | None) -> list[_Waiting]:
    """Return what a search asks next, or nothing if it has finished."""
    try:
        return [_Waiting(row, search, next(search) if reply is None else search.send(reply))]
    except StopIteration:
        return []


def _calls(waiting: list[_Waiting]) -> Iterator[list[_Waiting]]:
    """Group the requests, so that a long text is never padded onto many short ones."""
    group, count, width = list[_Waiting](), 0, 0
    for one in waiting:
        own = max(map(len, one.texts))
        if group and (count + len(one.texts)) * max(width, own) > _CODES_IN_A_CALL:
            yield group
            group, count, width = [], 0, 0
        group.append(one)
        count, width = count + len(one.texts), max(width, own)
    yield group
