"""Bring rows that are within their columns' limits into line with the constraints between columns."""

import numpy as np

from jostle.domains.tables.rules.constraints import Constraints, Room
from jostle.domains.tables.rules.terms import Array, Term

_ROUNDS = 4  # The rules are gone through so often, since mending one may break another.
_VALUES_AT_ONCE = 2**21
_SECANT = 0.05  # A slope is measured over this share of a column's room.
_INSIDE = 1e-7  # A value is put this share of its column's room past a rule's edge.


def repaired(constraints: Constraints, room: Room, cells: Array, worth: Array, pliancy: Array | None) -> Array:
    """An allowed row is left as it is, and one that cannot be mended becomes the clean row.

    Over the cap, the changes of least `worth` are taken back. To meet a rule, the column of most `pliancy`, from 0
    to 1, gives way; without that, the one that has least far to go.
    """
    cells = constraints.recompute_(room, _capped(constraints, room, _regrouped(constraints, room, cells), worth))
    rows = np.arange(len(cells))
    for _ in range(_ROUNDS):
        touched, unsettled = [rows[:0]], cells[rows]
        for condition in constraints.conditions:
            broken = rows[~condition.holds(unsettled)]
            if not len(broken):
                continue
            size = max(1, _VALUES_AT_ONCE // (3 * len(constraints.sources(condition)) * cells.shape[1]))
            for part in np.split(broken, range(size, len(broken), size)):
                cells[part] = _mended(constraints, condition, room[part], cells[part], _rows_of(pliancy, part))
            touched.append(broken)
        if not len(rows := np.unique(np.concatenate(touched))):
            break
    return np.where(constraints.allow(room, cells)[:, None], cells, room.clean)


def _rows_of(values: Array | None, rows: Array) -> Array | None:
    return None if values is None else values[rows]


def _regrouped(constraints: Constraints, room: Room, cells: Array) -> Array:
    """Make one member of each group hot. A newly raised one wins over the clean row's."""
    cells = cells.copy()
    for group in constraints.one_hot:
        low, high = room.low[..., group], room.high[..., group]
        claims = cells[..., group] - 0.5 * room.clean[..., group] + 4 * (low == 1) - 4 * (high == 0)
        hot = np.arange(len(group)) == claims.argmax(-1)[..., None]
        cells[..., group] = np.clip(hot, low, high)
    return cells


def _capped(constraints: Constraints, room: Room, cells: Array, worth: Array) -> Array:
    over = np.flatnonzero(~constraints.within_cap(room, cells))
    if not len(over):
        return cells
    units = constraints.units(cells.shape[1])
    worth = np.where(room[over].changed(cells[over]), worth[over], -np.inf)
    for group in constraints.one_hot:
        worth[:, min(group)] = worth[:, group].max(1)
    worth[:, units != np.arange(len(units))] = -np.inf
    kept = np.zeros(worth.shape, bool)
    np.put_along_axis(kept, (-worth).argsort(1, kind="stable")[:, : constraints.max_changed], True, 1)
    cells[over] = np.where(kept[:, units], cells[over], room.clean[over])
    return cells


def _mended(constraints: Constraints, condition: Term, room: Room, cells: Array, pliancy: Array | None) -> Array:
    """Change the best single column, to where a comparison just holds or else back to its clean value."""
    sources = np.array(constraints.sources(condition))
    edges = [_edges(constraints, comparison, room, cells) for comparison in condition.comparisons]
    columns = np.concatenate([*(columns for columns, _ in edges), sources])
    values = np.concatenate([*(values for _, values in edges), room.clean[:, sources]], 1)
    row, way = (np.abs(values - cells[:, columns]) > 0).nonzero()
    column, value, own = columns[way], values[row, way], room[row]

    trials = _with(constraints, own, cells[row], column, value)
    shortfall = condition.shortfall(trials)
    helps = (shortfall < condition.shortfall(cells)[row]) & constraints.within_cap(own, trials)
    if pliancy is None:
        liking = 1 - np.abs(value - cells[row, column]) / (room.high - room.low)[row, column]
    else:
        liking = pliancy[row, column]
    takes_back = way >= len(columns) - len(sources)
    merit = np.full(values.shape, -np.inf)
    merit[row, way] = np.where(helps, 4 * (shortfall == 0) - 2 * takes_back + liking, -np.inf)
    chosen = helps & (way == merit.argmax(1)[row])
    cells[row[chosen]] = trials[chosen]
    return cells


def _with(constraints: Constraints, room: Room, cells: Array, column: Array, value: Array) -> Array:
    """Return each row with one value set, and all that follows from it."""
    for group in constraints.one_hot:
        raised = np.flatnonzero(np.isin(column, group) & (value == 1))
        cells[raised[:, None], group] = 0
    cells[np.arange(len(cells)), column] = value
    return constraints.recompute_(room, _regrouped(constraints, room, cells) if constraints.one_hot else cells)


def _edges(constraints: Constraints, comparison: Term, room: Room, cells: Array) -> tuple[Array, Array]:
    """Return the columns that bear on a comparison, and the value of each at which it would hold if linear."""
    columns = np.array(constraints.sources(comparison), int)
    now, low, high, whole = (part[:, columns] for part in (cells, room.low, room.high, room.whole))
    step = np.where(whole, 1, _SECANT * (high - low))
    step = np.where(now + step > high, -step, step)
    nudged = np.repeat(cells[:, None], len(columns), 1)
    nudged[:, np.arange(len(columns)), columns] += step
    gap = comparison.gap(cells)[0][:, None]
    with np.errstate(all="ignore"):
        slope = (comparison.gap(constraints.recompute_(room[:, None], nudged))[0] - gap) / step
        edge = now - gap / slope
        if comparison.op == "==":
            values = np.where(whole, edge.round(), edge)
        else:
            side = np.sign(step) if comparison.op == "!=" else -np.sign(slope)
            past = side * edge + (-1e-9 if comparison.op == "<=" else 1e-9)
            values = np.where(whole, side * np.ceil(past), edge + side * _INSIDE * (high - low))
    return columns, np.where(np.isfinite(values), values.clip(low, high) + 0.0, now)
