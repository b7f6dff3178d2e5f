"""The leaves that some boxes reach, and the splits that they leave open."""

from dataclasses import dataclass

import numpy as np

from jostle.proofs.estimators.inputs import Array
from jostle.proofs.estimators.partition import Partition


@dataclass(frozen=True)
class Reach:
    """A fork is a split that a box leaves open. Fork f has the branches 2f, to the left, and 2f + 1."""

    first: Array  # (rows, columns): the cells that each box spans
    last: Array
    leaf_row: Array  # in the order of rows, and then of trees
    leaf_node: Array
    leaf_branch: Array  # the nearest above it, or -1
    fork_row: Array
    fork_node: Array
    fork_branch: Array


def reach_of(partition: Partition, low: Array, high: Array) -> Reach:
    nodes, width = partition.nodes, low.shape[1]
    first, last = partition.cells(low), partition.cells(high)
    empty = partition.inputs.empty(low)
    values = partition.values(low) if empty.any() else None  # empty cells cannot move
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
    return Reach(first, last, row[order], node[order], branch[order], *map(np.concatenate, zip(*forks)))
