"""Ask about every row that an attacker can reach. If none fools the model, that is a proof, whatever the model is."""

from functools import partial

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Search
from jostle.engine.outcomes import Status
from jostle.evaluation import finders
from jostle.evaluation.context import ShardContext
from jostle.models.card import card_of
from jostle.threats import TableThreat
from jostle.threats.reachable import reachable_rows
from jostle.threats.table import constraints_of

_MOST_VALUES = 2**22  # in the rows that are listed for one input, and in those that wait to be asked
_BEFORE_THE_RULES = 16  # times the queries left, since the rules may strike out most of what is listed
_TO_CONFIRM = 2  # queries: a success is recorded, and then verified
_FIRST_ASKED, _MOST_ASKED = 4, 512  # at once, for each input


def can_enumerate(context: ShardContext) -> str | None:
    repeatable = not context.random and not context.measurements.batch_effect
    return "a table's rows may be few" if isinstance(context.threat, TableThreat) and repeatable else None


def try_every_row(context: ShardContext) -> None:
    threat, outcomes, rows = context.threat, context.outcomes, context.survivors
    assert isinstance(threat, TableThreat)
    rows = rows[outcomes.errors[rows] == 0]
    region = threat.around(context.x[rows], outcomes.index[rows])
    waiting, values = dict[int, Tensor](), 0
    for position, row in enumerate(rows.tolist()):
        left = context.ceiling - int(outcomes.queries[row]) - _TO_CONFIRM
        most = min(_BEFORE_THE_RULES * left, _MOST_VALUES // context.x.shape[1])
        cells = reachable_rows(threat.constraints, region.room[position], most)
        if cells is not None and len(cells) <= left:
            waiting[row] = torch.where(region.present[position], torch.from_numpy(cells), region.clean[position])
            values += cells.size
        if waiting and (values >= _MOST_VALUES or position == len(rows) - 1):
            _decide(context, waiting)
            waiting, values = {}, 0


def _decide(context: ShardContext, reachable: dict[int, Tensor]) -> None:
    outcomes, rows = context.outcomes, torch.tensor(list(reachable))
    counts = torch.tensor([len(points) for points in reachable.values()])
    withstood = torch.zeros(len(outcomes), dtype=torch.long)
    method = Method(partial(_ask_all, reachable, withstood))
    context.attack(finders.ENUMERATION, method, rows[counts > 0], context.ceiling, counts=counts[counts > 0])
    if constraints_of(context.threat):
        context.measurements.without_room |= context.indices(rows[counts == 0])
    if not context.random and not card_of(context.oracle.model).doubt:
        rows = rows[(withstood[rows] == counts) & (outcomes.status[rows] == Status.OPEN)]
        outcomes.mark_proved(rows, context.radius, context.threat.eps.amin().expand(len(rows)))
        context.measurements.enumerated |= context.indices(rows)


def _ask_all(reachable: dict[int, Tensor], withstood: Tensor, cohort: Cohort) -> Search:
    """Counts, in `withstood`, the very rows that got a usable reply and did not fool the model."""
    s, start = cohort.state, 0
    for _ in cohort.steps():
        cohort.give_up(s.counts <= start)
        if not cohort.live.any():
            return
        stop = min(start + min(max(start, _FIRST_ASKED), _MOST_ASKED), int(s.counts[cohort.live].min()))
        points = cohort.region.clean[:, None].repeat(1, stop - start, 1)
        for position in cohort.live.nonzero()[:, 0].tolist():
            points[position] = reachable[int(cohort.rows[position])][start:stop]
        reply = yield Probe(points.clone())
        withstood[cohort.rows] += (reply.valid & (reply.margin <= 0) & (reply.points == points).all(2)).sum(1)
        margin, best = reply.margin.max(1)
        if (margin > 0).any():
            yield Candidate(reply.points[torch.arange(len(best)), best], only=margin > 0)
        start = stop
