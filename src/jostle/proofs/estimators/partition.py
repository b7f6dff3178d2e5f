"""Cut each input column into cells within which every split gives one answer.

Cells are numbered through all the columns. A split is its answer in its column's first cell, and the cells at which
that answer flips. This one form holds thresholds, sets of categories, and values that count as empty.
"""

from dataclasses import dataclass

import numpy as np

from jostle.proofs.claims import NoProof
from jostle.proofs.estimators.bisection import first_true
from jostle.proofs.estimators.ensemble import Ensemble, Nodes
from jostle.proofs.estimators.features import PipelineFeatures
from jostle.proofs.estimators.inputs import LARGEST, Array
from jostle.proofs.estimators.ragged import spans

_PROBE_VALUES = 2**17  # So many values take about as long as the overhead of one call to a pipeline.


class Partition:
    def __init__(self, ensemble: Ensemble, features: PipelineFeatures) -> None:
        self.nodes = nodes = Nodes(ensemble)
        self.inputs, self._features, self._numbers = features.inputs, features, ensemble.numbers
        self._sources = features.columns if ensemble.order is None else features.columns[ensemble.order]
        self.column = self._sources[nodes.feature]
        self.starts_left = np.zeros(len(self.column), bool)
        on_category = self.inputs.categories[self.column] > 0
        by_number = self._number_flips(np.flatnonzero(~nodes.is_leaf & ~on_category))
        by_category = self._category_flips(np.flatnonzero(~nodes.is_leaf & on_category))
        node, cut = (np.concatenate(parts) for parts in zip(by_number, by_category))

        column, cell = self.column[node], np.zeros(len(node), int)
        self._cuts = [np.unique(cut[column == one]) for one in range(len(self.inputs.categories))]
        self._first_cells = np.cumsum([0, *(len(cuts) + 1 for cuts in self._cuts)])
        for one, cuts in enumerate(self._cuts):
            cell[column == one] = self._first_cells[one] + 1 + cuts.searchsorted(cut[column == one])
        self.floors = np.concatenate([[-np.inf, *cuts] for cuts in self._cuts])
        self.ceilings = np.nextafter(np.concatenate([[*cuts, np.inf] for cuts in self._cuts]), -np.inf)

        self._keys = np.sort(node * len(self.floors) + cell)
        self.flips = np.append(self._keys % len(self.floors), 0)  # The last entry is read but never used.
        counts = np.bincount(node, minlength=len(self.column))
        self.flips_from = counts.cumsum() - counts
        self._first_flip = np.where(counts > 0, self.flips[self.flips_from], len(self.floors))
        self._flips_often = counts > 1

    def cells(self, matrix: Array) -> Array:
        within = [cuts.searchsorted(values, "right") for cuts, values in zip(self._cuts, matrix.T)]
        return np.asarray(np.column_stack(within) + self._first_cells[:-1])

    def flips_until(self, nodes: Array, cells: Array) -> Array:
        count = (cells >= self._first_flip[nodes]).astype(np.int32)
        often = np.flatnonzero(self._flips_often[nodes])
        keys = nodes[often] * len(self.floors) + cells[often]
        count[often] = self._keys.searchsorted(keys, "right") - self.flips_from[nodes[often]]
        return count

    def is_left_after(self, nodes: Array, flips: Array) -> Array:
        return np.asarray(self.starts_left[nodes] ^ (flips & 1).astype(bool))

    def values(self, matrix: Array) -> Array:
        """Return the values that the splits compare."""
        return self._numbers(self._features.of(matrix))

    def _category_flips(self, splits: Array) -> tuple[Array, Array]:
        """Return each split with each code at which its answer differs from that at the code before."""
        counts, last_left = self.inputs.categories[self.column[splits]], self.starts_left.copy()
        flipping_nodes, flipping_codes = [splits[:0]], [np.zeros(0)]
        for codes in self._features.blocks(counts.max(initial=0), width=4 * len(splits)):
            table = self._numbers(self._features.by_category(codes))
            owner, row = spans(np.zeros_like(splits), (counts - codes[0]).clip(0, len(codes)))
            node, code = splits[owner], codes[row]
            left = self.nodes.goes_left(node, table[row, self.nodes.feature[node]])
            self.starts_left[node[code == 0]] = left[code == 0]
            flips = (code > 0) & (left != np.where(row == 0, last_left[node], np.roll(left, 1)))
            flipping_nodes.append(node[flips])
            flipping_codes.append(code[flips].astype(float))
            last_left[node[code == codes[-1]]] = left[code == codes[-1]]
        return np.concatenate(flipping_nodes), np.concatenate(flipping_codes)

    def _number_flips(self, splits: Array) -> tuple[Array, Array]:
        nodes = self.nodes
        if (by_set := splits[nodes.has_set[splits]]).size:
            name = self.inputs.names[self.column[by_set[0]]]
            raise NoProof(f"the trees take column {name} as categories, and it is searched as a number")
        bounds = np.full((len(splits), 4), np.inf)
        bounds[:, 0], bounds[:, 1] = -np.inf, nodes.bound[splits]
        bounds[nodes.has_blanks[splits], 2:] = nodes.blanks
        cuts, finite = bounds.copy(), np.isfinite(bounds)
        cuts[finite] = self._first_reaching(nodes.feature[splits[finite.nonzero()[0]]], bounds[finite])

        places = np.sort(cuts, axis=1)
        blank = (places >= cuts[:, [2]]) & (places < cuts[:, [3]])
        left = np.where(blank, nodes.empty_left[splits, None], places < cuts[:, [1]])
        self.starts_left[splits] = left[:, 0]
        split, place = ((left[:, 1:] != left[:, :-1]) & np.isfinite(places[:, 1:])).nonzero()
        return splits[split], places[split, place + 1]

    def _first_reaching(self, features: Array, bounds: Array) -> Array:
        """Return the least input at which each feature reaches its bound, by bisection through the real steps."""
        if not len(features):
            return bounds
        pairs, position = np.unique(features + 1j * bounds, return_inverse=True)
        features, bounds = pairs.real.astype(int), pairs.imag
        columns, rows = self._sources[features], np.zeros(len(pairs), int)
        for column in np.unique(columns):
            rows[columns == column] = np.arange((columns == column).sum())

        height, width = rows.max() + 1, len(self.inputs.categories)

        def reaches(trials: Array) -> Array:
            probes = np.zeros((len(trials) * height, width))
            places = rows + height * np.arange(len(trials))[:, None]
            probes[places, columns] = trials
            found, wanted = np.zeros(places.shape), np.broadcast_to(features, places.shape)
            for block in self._features.blocks(len(probes)):
                inside = (places >= block[0]) & (places <= block[-1])
                found[inside] = self.values(probes[block])[places[inside] - block[0], wanted[inside]]
            return np.asarray(found >= bounds)

        parts = int(np.clip(_PROBE_VALUES // (height * max(width, len(self._sources))), 2, 256))
        return first_true(reaches, len(pairs), LARGEST, guesses=[bounds, np.ceil(bounds)], parts=parts)[position]


@dataclass(frozen=True)
class ReachedLeaves:
    """These are the leaves that some boxes reach, and their forks, which are the splits that a box leaves open.

    Fork f has the branches 2f, to the left, and 2f + 1.
    """

    first: Array  # Each box spans the cells from `first` to `last`. Both are shaped (rows, columns).
    last: Array
    leaf_row: Array  # Leaves are in the order of rows, and then of trees.
    leaf_node: Array
    leaf_branch: Array  # This is the nearest branch above each leaf, or -1.
    fork_row: Array
    fork_node: Array
    fork_branch: Array


def reach_of(partition: Partition, low: Array, high: Array) -> ReachedLeaves:
    nodes, width = partition.nodes, low.shape[1]
    first, last = partition.cells(low), partition.cells(high)
    empty = partition.inputs.empty(low)
    values = partition.values(low) if empty.any() else None  # Empty cells cannot move.
    row = np.repeat(np.arange(len(low)), len(nodes.roots))
    node, branch = np.tile(nodes.roots, len(low)), np.full(len(row), -1)
    leaves, forks, fork_count = [], [], 0
    while len(node):
        done = nodes.is_leaf[node]
        ended, going = np.flatnonzero(done), np.flatnonzero(~done)
        leaves.append((row[ended], node[ended], branch[ended]))
        row, node, branch = row[going], node[going], branch[going]

        place = row * width + partition.column[node]
        flips = partition.flips_until(node, first.take(place))
        left = partition.is_left_after(node, flips)
        if values is not None:
            gaps = np.flatnonzero(empty.take(place))
            left[gaps] = nodes.goes_left(node[gaps], values[row[gaps], nodes.feature[node[gaps]]])
        forked = np.flatnonzero(flips != partition.flips_until(node, last.take(place)))
        forks.append((row[forked], node[forked], branch[forked]))

        left[forked] = True
        branch[forked] = 2 * (fork_count + np.arange(len(forked)))
        fork_count += len(forked)
        row, branch = np.append(row, row[forked]), np.append(branch, branch[forked] + 1)
        node = np.append(np.where(left, nodes.left[node], nodes.right[node]), nodes.right[node[forked]])
    row, node, branch = map(np.concatenate, zip(*leaves))
    order = (row * len(nodes.left) + node).argsort(kind="stable")
    return ReachedLeaves(first, last, row[order], node[order], branch[order], *map(np.concatenate, zip(*forks)))
