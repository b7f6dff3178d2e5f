"""Search quickly for counter-examples. In all rows at once, move the one column that gains most."""

import numpy as np

from jostle.proofs.estimators.choices import Choices
from jostle.proofs.estimators.inputs import Array
from jostle.proofs.estimators.ragged import run_starts

_MOST_MOVES = 200
_LEAST_GAIN = 1e-7  # This is above the rounding of a running sum.


def climb(choices: Choices, leaves: Array, gains: Array, wanted: Array, most_changed: int | None = None) -> Array:
    """Return an option for each slot. A row stops once it has gained what is `wanted` over its clean point."""
    leaf, slot, start, stop = _disjoint_bars(choices, leaves)
    chosen, wanted, options = choices.clean.copy(), wanted.copy(), len(choices.slot)
    option_row, row_starts = choices.slot // choices.width, choices.slot_starts[: -1 : choices.width]
    for _ in range(_MOST_MOVES):
        current = chosen[slot]
        barred = np.flatnonzero((start <= current) & (current < stop))
        barring_slot = np.full(len(leaves), -1)
        barring_slot[leaf[barred]] = slot[barred]
        bar_count = np.bincount(leaf[barred], minlength=len(leaves))[leaf]
        # A move in one slot wins or loses only leaves that no other slot bars.
        live = np.flatnonzero((bar_count == 0) | ((bar_count == 1) & (barring_slot[leaf] == slot)))
        stakes = gains[leaf[live]]
        lost = (np.bincount(start[live], stakes, options + 1) - np.bincount(stop[live], stakes, options + 1)).cumsum()
        gained = lost[chosen[choices.slot]] - lost[:-1]
        if most_changed is not None:
            changed = chosen != choices.clean
            full = changed.reshape(-1, choices.width).sum(1) >= most_changed
            gained[full[option_row] & ~changed[choices.slot]] = 0

        best = np.maximum.reduceat(gained, row_starts)
        moving = (best > _LEAST_GAIN) & (wanted > 0)
        if not moving.any():
            break
        moves = np.flatnonzero((gained == best[option_row]) & moving[option_row])
        moves = moves[run_starts(option_row[moves])]
        chosen[choices.slot[moves]] = moves
        wanted -= best
        going = np.flatnonzero((moving & (wanted > 0))[slot // choices.width])
        leaf, slot, start, stop = leaf[going], slot[going], start[going], stop[going]
    return np.asarray(chosen)


def _disjoint_bars(choices: Choices, leaves: Array) -> tuple[Array, Array, Array, Array]:
    """Cut each leaf's bars so that none overlaps another. Return their leaves, slots, starts and stops."""
    leaf, bar = choices.links(leaves)
    apart = leaf * (len(choices.slot) + 1)
    order = (apart + choices.bar_start[bar]).argsort(kind="stable")
    leaf, bar, apart = leaf[order], bar[order], apart[order]
    covered = np.append(0, np.maximum.accumulate(apart + choices.bar_stop[bar]))[:-1] - apart
    start, stop = np.maximum(choices.bar_start[bar], covered), choices.bar_stop[bar]
    kept = start < stop
    return leaf[kept], choices.bar_slot[bar[kept]], start[kept], stop[kept]
