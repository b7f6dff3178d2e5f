"""Ask about every row that an attacker can reach. If none fools the model, that is a proof, whatever the model is."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Search
from jostle.domains.tables.rules.reachable import reachable_rows
from jostle.domains.tables.threat import TableThreat
from jostle.evaluation import launch
from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, input_set
from jostle.evaluation.stage import Diagnostic
from jostle.evaluation.strategies.enumeration import is_repeatable, record_proofs
from jostle.evaluation.tally import Family

_MOST_VALUES = 2**22  # The rows listed for one input, or waiting to be asked, hold at most so many values.
_BEFORE_THE_RULES = 16  # So many times the queries left may be listed, since the rules may strike out most.
_TO_CONFIRM = 2  # A success takes one query to record, and one to verify.
_FIRST_ASKED, _MOST_ASKED = 4, 512  # So many rows are asked about at once, for each input.


@dataclass
class StuckRows(Measurement):
    without_room: set[int] = input_set()  # The constraints allow these inputs no other row.


def has_constraints(context: StageContext) -> str | None:
    threat = context.threat
    return "the table has constraints" if isinstance(threat, TableThreat) and threat.constraints else None


def can_enumerate(context: StageContext) -> str | None:
    return "a table's rows may be few" if is_repeatable(context) else None


def try_every_row(context: StageContext) -> None:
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


def _decide(context: StageContext, reachable: dict[int, Tensor]) -> None:
    outcomes, rows = context.outcomes, torch.tensor(list(reachable))
    counts = torch.tensor([len(points) for points in reachable.values()])
    withstood = torch.zeros(len(outcomes), dtype=torch.long)
    method = Method(partial(_ask_all, reachable, withstood))
    launch.attack(context, Family.ENUMERATION, method, rows[counts > 0], context.ceiling, counts=counts[counts > 0])
    if has_constraints(context):
        context.measured[StuckRows].without_room |= context.outcomes.indices(rows[counts == 0])
    rows = rows[withstood[rows] == counts]
    record_proofs(context, rows, context.threat.proved_distance(outcomes.index[rows]))


def _ask_all(reachable: dict[int, Tensor], withstood: Tensor, cohort: Cohort) -> Search:
    """Ask about every row, and count in `withstood` those that got a usable reply and did not fool the model."""
    start = 0
    for _ in cohort.steps():
        cohort.give_up(cohort.state.counts <= start)
        if not cohort.live.any():
            return
        stop = min(start + min(max(start, _FIRST_ASKED), _MOST_ASKED), int(cohort.state.counts[cohort.live].min()))
        points = cohort.region.clean[:, None].repeat(1, stop - start, 1)
        for position in cohort.live.nonzero()[:, 0].tolist():
            points[position] = reachable[int(cohort.rows[position])][start:stop]
        reply = yield Probe(points.clone())
        withstood[cohort.rows] += (reply.valid & (reply.margin <= 0) & (reply.points == points).all(2)).sum(1)
        margin, best = reply.margin.max(1)
        if (margin > 0).any():
            yield Candidate(reply.points[torch.arange(len(best)), best], only=margin > 0)
        start = stop


def _no_room(facts: Facts) -> Finding | None:
    if not (stuck := facts.measured[StuckRows].without_room) or not facts.is_largest_radius:
        return None
    summary = f"For {len(stuck)} inputs the constraints allow no change at all, so they are robust whatever the model."
    advice = "Check that this is meant. A rule with == may need more columns to change than max_changed allows."
    return Finding("no_room", "remark", summary, advice, {"inputs": len(stuck)}, sorted(stuck))


NO_ROOM = Diagnostic(_no_room)
