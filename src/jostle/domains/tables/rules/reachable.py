"""List every row that an attacker can reach from one, where there are few."""

import numpy as np

from jostle.domains.tables.rules.constraints import Constraints, Room
from jostle.domains.tables.rules.terms import Array


def reachable_rows(constraints: Constraints, room: Room, most: int) -> Array | None:
    """Return all allowed rows but the clean one, with the fewest changes first. `room` belongs to a single row.

    Return None if a column is continuous, or if there are more than `most` before the rules are applied.
    """
    movable = room.low < room.high
    if (movable & ~room.whole).any() or (room.high - room.low)[movable].max(initial=0) > most:
        return None
    if (moves := _moves(constraints, room, most)) is None:
        return None
    cap = min(constraints.max_changed or len(moves), len(moves))
    counts = [1] + [0] * cap  # This counts the rows by their number of changes.
    for _, values in moves:
        counts = [1, *(same + fewer * len(values) for same, fewer in zip(counts[1:], counts))]
        if sum(counts) > most:
            return None
    by_changes = [[room.clean[None]], *([] for _ in range(cap))]
    for columns, values in moves:
        for changes in reversed(range(cap)):
            if by_changes[changes]:
                before = np.concatenate(by_changes[changes])
                rows = before.repeat(len(values), 0)
                rows[:, columns] = np.tile(values, (len(before), 1))
                by_changes[changes + 1].append(rows)
    rows = constraints.recompute_(room, np.concatenate([part for parts in by_changes for part in parts])[1:])
    return np.asarray(rows[constraints.allow(room, rows)])


def _moves(constraints: Constraints, room: Room, most: int) -> list[tuple[Array, Array]] | None:
    """Return the columns and the other settings of each column or group that can change.

    Return None if a group has more than `most` settings, which would take memory by the square of its size.
    """
    units, moves = constraints.units(len(room.clean)), []
    for unit in np.unique(units[room.low < room.high]).tolist():
        columns = np.flatnonzero(units == unit)
        if len(columns) == 1:
            values = np.arange(room.low[unit], room.high[unit] + 1)[:, None]
        else:
            can_be_hot = np.flatnonzero(room.high[columns] >= 1)
            if len(can_be_hot) > most:
                return None
            values = (can_be_hot[:, None] == np.arange(len(columns))).astype(float)
        fits = ((values >= room.low[columns]) & (values <= room.high[columns])).all(1)
        moves.append((columns, values[fits & (values != room.clean[columns]).any(1)]))
    return moves
