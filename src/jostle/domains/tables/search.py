"""Search a table with constraints: change a column or two of the best row so far, mend the rules, and ask.

It learns which way each column tends to help, joins the changes that helped, and starts afresh when it is stuck.
"""

import math

import torch
from torch import Tensor

from jostle.attacks.protocol import Candidate, Cohort, Probe, Reply, Search, State
from jostle.attacks.scores.memory.search import search_for_space
from jostle.domains.tables.space import TableBox

_TRIALS, _GUIDED_TRIALS = 16, 6  # A step has so many trials without a gradient, and with one.
_LEAST_STEPS = 12  # A small budget is split into so many steps.
_SPARES = 1.5  # So many trials are drawn for each one asked, since some come back from the repair unchanged.
_PATIENCE = 3  # A new start follows so many vain trials for each way in which a column can move.
_EXPLORE = 0.35  # This share of the draws ignores what has been learnt.
# A move whose draw is below the first goes all the way, below the second anywhere, and else a short way.
_TO_THE_END, _EVENLY = 0.5, 0.8
# These are the chances to move a changed column again, to take one back, and to move two.
_RETUNE, _DROP, _SECOND = 0.25, 0.1, 0.25
_SHORTEST = 0.01  # A move takes at least this share of a column's room.
_BEFORE_DENSE = 0.2  # This share of the budget is spent before the usual search takes over.
_RETENTION = 0.9  # This share of a gain is remembered when a later trial does not repeat it.


class _TableState(State):
    def __init__(self, cohort: Cohort) -> None:
        self.point = clean = cohort.region.clean
        self.margin = self.clean_margin = cohort.aim.margin(cohort.clean_scores, cohort.labels).double()
        self.recorded = self.margin  # This is the best margin that has been handed in as a candidate.
        self.joined = clean  # This trial joins the changes that helped.
        self.joined_worth = torch.zeros_like(clean)
        # These are each column's gains by going down, and then up. They are NaN if not yet tried.
        self.gains_seen = torch.full((len(cohort), 2 * clean.shape[1]), math.nan).double()
        self.stalled = torch.zeros_like(self.margin)  # So many trials have brought no gain.
        self.fresh = torch.zeros_like(cohort.live)  # The search has just started again from the clean row.


@search_for_space.register
def _search_under_constraints(space: TableBox, cohort: Cohort, usual: Search) -> Search:
    """Without a cap on changes, the usual search follows, which moves all columns at once. Its rows are mended too."""
    if not space.constraints:
        yield from usual
    elif space.constraints.max_changed is None:
        yield from table_search(cohort, share=_BEFORE_DENSE)
        yield from usual
    else:
        yield from table_search(cohort)


def table_search(cohort: Cohort, gradients: bool = False, share: float | None = None) -> Search:
    """The search stops after about a `share` of the budget, if one is given."""
    per_step = max(1, min(_GUIDED_TRIALS if gradients else _TRIALS, cohort.budget // _LEAST_STEPS))
    state = cohort.track(_TableState(cohort))
    for _ in cohort.steps(None if share is None else int(share * cohort.budget / per_step)):
        if gradients:
            _follow_slopes(cohort, state, (yield Candidate(state.point, cohort.margin)))
        trials, moves = _trials(cohort, state, per_step)
        reply = yield Probe(trials)
        _learn(cohort, state, reply, moves)
        if (record := state.margin > state.recorded).any():
            state.recorded = torch.maximum(state.margin, state.recorded)
            yield Candidate(state.point, only=record)
        ways = _ways(_region(cohort)).sum(1)
        state.fresh = state.stalled > (2 * per_step if gradients else (_PATIENCE * ways).clamp(min=2 * per_step))
        state.point = torch.where(state.fresh[:, None], cohort.region.clean, state.point)
        state.margin = torch.where(state.fresh, state.clean_margin, state.margin)
        state.stalled = state.stalled * ~state.fresh


def _region(cohort: Cohort) -> TableBox:
    assert isinstance(cohort.region, TableBox)
    return cohort.region


def _ways(region: TableBox) -> Tensor:
    """Return whether each column can go down, and then up. A one-hot group moves by raising a member."""
    down = region.low < region.clean
    down[:, [member for group in region.constraints.one_hot for member in group]] = False
    return torch.cat([down, region.high > region.clean], 1)


def _follow_slopes(cohort: Cohort, state: _TableState, reply: Reply) -> None:
    """The next joined trial is the corner that the gradient points to."""
    region, slopes = _region(cohort), reply.gradient.clone()
    for group in map(list, region.constraints.one_hot):
        slopes[:, group] -= (slopes * region.clean)[:, group].sum(1, keepdim=True)
    down, up = slopes * (region.low - region.clean), slopes * (region.high - region.clean)
    state.gains_seen, state.joined_worth = torch.cat([down, up], 1).clamp(min=0), torch.maximum(down, up)
    state.joined = torch.where(state.joined_worth > 0, torch.where(up > down, region.high, region.low), region.clean)
    _keep_best_members_(region, state.joined, state.joined_worth)


def _keep_best_members_(region: TableBox, points: Tensor, worth: Tensor) -> None:
    """Where several members of a group are newly raised, the one of most worth stays."""
    for group in map(list, region.constraints.one_hot):
        clean = region.clean[:, None, group] if points.ndim == 3 else region.clean[:, group]
        claims = torch.where(points[..., group] > clean, worth[..., group], -math.inf)
        best, member = claims.max(-1, keepdim=True)
        points[..., group] = torch.where(best > -math.inf, (torch.arange(len(group)) == member).double(), clean)


def _drawn_ways(cohort: Cohort, gains_seen: Tensor, count: int) -> Tensor:
    """Draw ways to move. Those not yet tried come first, and then those that have helped."""
    ways = _ways(_region(cohort)).double()
    known = gains_seen.nan_to_num(0) * ways
    expected = torch.where(gains_seen.isnan(), known.amax(1, keepdim=True) + 1e-9, known) * ways
    chances = (1 - _EXPLORE) * _shares(expected) + _EXPLORE * _shares(ways)
    edges = chances.cumsum(1)
    drawn = cohort.random.uniform(count).double() * edges[:, -1:]
    return torch.searchsorted(edges, drawn, right=True).clamp(max=ways.shape[1] - 1)


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-300)


def _values(cohort: Cohort, ways: Tensor) -> Tensor:
    region, width = _region(cohort), cohort.shape[0]
    columns = ways % width
    clean, end = region.clean.gather(1, columns), torch.cat([region.low, region.high], 1).gather(1, ways)
    kind, place = cohort.random.uniform(2, ways.shape[1]).double().unbind(1)
    share = torch.where(kind < _TO_THE_END, 1, torch.where(kind < _EVENLY, place, _SHORTEST**place))
    length = share * (end - clean).abs()
    whole = torch.tensor(region.room.whole).gather(1, columns)
    return clean + (end - clean).sign() * torch.where(whole, length.ceil(), length)


def _trials(cohort: Cohort, state: _TableState, per_step: int) -> tuple[Tensor, Tensor]:
    """Return allowed rows near the best, and the way that each was mainly moved in."""
    region, width = _region(cohort), cohort.shape[0]
    count, cap = math.ceil(_SPARES * per_step) + 1, region.constraints.max_changed or width
    clean, points = region.clean[:, None], state.point[:, None].repeat(1, count, 1)
    retune, drop, second, push = cohort.random.uniform(4, count).unbind(1)
    worth, pliancy = cohort.random.uniform(2, count, width).double().unbind(1)

    units = torch.from_numpy(region.constraints.units(width))
    changed = (points != clean) & (units >= 0)
    has_changes, picked = changed.any(2), (worth - 2.0 * ~changed).argmax(2)
    dropped = (units == units[(worth + 2.0 * ~changed).argmin(2), None]) & (drop < _DROP)[..., None]
    points = torch.where(dropped, clean, points)
    side = (state.point > region.clean).gather(1, picked)
    retuned = (retune < _RETUNE) & has_changes
    main = torch.where(retuned, picked + width * side, _drawn_ways(cohort, state.gains_seen, count))

    fresh = state.fresh[:, None].expand(-1, count)
    extra = [(second < _SECOND) | fresh, *[fresh] * min(cap - 2, 6)] if cap > 1 else []
    for rank, moving in enumerate([*extra, torch.ones_like(fresh)], 1):
        ways = main if rank > len(extra) else _drawn_ways(cohort, state.gains_seen, count)
        columns = (ways % width)[..., None]
        values = torch.where(moving[..., None], _values(cohort, ways)[..., None], points.gather(2, columns))
        points.scatter_(2, columns, values)
        worth = worth.scatter_add(2, columns, rank * moving[..., None].double())
    _keep_best_members_(region, points, worth)
    points[:, 0] = torch.where(state.fresh[:, None], points[:, 0], state.joined)
    worth[:, 0] = state.joined_worth

    gives_way = (points != clean) == (push < 0.5)[..., None]  # Either the changed columns give way, or the others do.
    points = region.allowed_near(points, worth, (pliancy + gives_way) / 2)
    stale = (points == state.point[:, None]).all(2) | (points == clean).all(2)
    asked = stale.byte().argsort(dim=1, stable=True)[:, :per_step]
    main[:, 0] = -1
    return points.gather(1, asked[..., None].expand(-1, -1, width)), main.gather(1, asked)


def _learn(cohort: Cohort, state: _TableState, reply: Reply, moves: Tensor) -> None:
    """Move to the best trial, and note which changes helped. Ties are taken too, to cross plateaus."""
    clean = cohort.region.clean
    gains = reply.margin.double() - state.margin[:, None]
    tried = (moves[..., None] == torch.arange(state.gains_seen.shape[1])) & reply.valid[..., None]
    gained = torch.where(tried, gains.clamp(min=0)[..., None], 0).amax(1)
    remembered = _RETENTION * state.gains_seen.nan_to_num(0)
    state.gains_seen = torch.where(tried.any(1), torch.maximum(gained, remembered), state.gains_seen)

    moved = (reply.points != state.point[:, None]) & (reply.points != clean[:, None])
    credit, donor = torch.where(moved, gains[..., None], 0).max(1)
    gain, best = gains.max(1)
    taken = (gain >= 0) | (state.fresh & reply.valid.any(1))
    state.point = torch.where(taken[:, None], reply.points[torch.arange(len(best)), best], state.point)
    state.margin = torch.where(taken, reply.margin.amax(1).double(), state.margin)
    state.stalled = torch.where(gain > 0.01 * state.margin.abs(), 0, state.stalled + moves.shape[1])

    down, up = state.gains_seen.nan_to_num(0).chunk(2, 1)
    earlier = torch.where(state.point > clean, up, down)
    state.joined = torch.where(credit > 0, reply.points.gather(1, donor[:, None])[:, 0], state.point)
    state.joined_worth = torch.where(credit > 0, credit, earlier)
    _keep_best_members_(_region(cohort), state.joined, state.joined_worth)
