"""In a box, an attacker chooses a cell in each column, and each choice bars some leaves."""

import numpy as np
import torch

from jostle.proofs.estimators.inputs import Array, as_matrix
from jostle.proofs.estimators.partition import Partition, ReachedLeaves
from jostle.proofs.estimators.ragged import spans
from jostle.spaces.ball import Ball
from jostle.spaces.values import value_between


class Choices:
    """A slot is a row's column. Its options are its cells that hold an allowed value, numbered through all slots.

    A bar is a run of options that rules out a branch. Each leaf is linked to the bars of all the branches above it.
    """

    def __init__(self, partition: Partition, reach: ReachedLeaves, region: Ball) -> None:
        self.width = reach.first.shape[1]
        first, counts = reach.first.ravel(), (reach.last - reach.first + 1).ravel()
        slot, cell = spans(first, counts)
        ranges = map(torch.from_numpy, (slot, partition.floors[cell], partition.ceilings[cell]))
        values = value_between(region, *ranges).numpy()
        held = ~np.isnan(values)
        self.value, self.slot = values[held], slot[held]
        self.floor, self.ceiling = partition.floors[cell[held]], partition.ceilings[cell[held]]
        self.slot_starts = self.slot.searchsorted(np.arange(len(first) + 1))
        options_before, shift = np.append(0, held.cumsum()), counts.cumsum() - counts - first
        self.clean = options_before[partition.cells(as_matrix(region.clean)).ravel() + shift]

        fork_slot = reach.fork_row * self.width + partition.column[reach.fork_node]
        fork, left, start, stop = _stretches(partition, reach.fork_node, first[fork_slot], reach.last.take(fork_slot))
        branch = 2 * fork + left  # Where a split says left, its right branch is barred.
        start, stop = (options_before[end + shift[fork_slot[fork]]] for end in (start, stop))
        bars = np.flatnonzero(start < stop)
        bars = bars[branch[bars].argsort(kind="stable")]
        self.bar_start, self.bar_stop, self.bar_slot = start[bars], stop[bars], fork_slot[fork[bars]]
        self._bar_counts = np.bincount(branch[bars], minlength=2 * len(fork_slot))
        self._bars_from = self._bar_counts.cumsum() - self._bar_counts
        self._reach = reach

    def links(self, leaves: Array) -> tuple[Array, Array]:
        """Return each position in `leaves` paired with each of its bars."""
        position, branch = np.arange(len(leaves)), self._reach.leaf_branch[leaves]
        positions, branches = [position[:0]], [branch[:0]]
        while (below := branch >= 0).any():
            position, branch = position[below], branch[below]
            positions.append(position)
            branches.append(branch)
            branch = self._reach.fork_branch[branch >> 1]
        branch = np.concatenate(branches)
        pair, bar = spans(self._bars_from[branch], self._bar_counts[branch])
        return np.concatenate(positions)[pair], bar


def _stretches(partition: Partition, nodes: Array, first: Array, last: Array) -> tuple[Array, Array, Array, Array]:
    """Split each fork's cells into runs with one answer. Return their forks, whether left, starts and stops."""
    fewest, most = partition.flips_until(nodes, first), partition.flips_until(nodes, last)
    fork, flips = spans(fewest, most - fewest + 1)
    next_flip = partition.flips_from[nodes[fork]] + flips
    start = np.where(flips == fewest[fork], first[fork], partition.flips[next_flip - 1])
    stop = np.where(flips == most[fork], last[fork] + 1, partition.flips[next_flip])
    return fork, partition.is_left_after(nodes[fork], flips), start, stop
