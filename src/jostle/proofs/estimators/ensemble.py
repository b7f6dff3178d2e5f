"""Hold any library's trees in one form, in which scores are a base plus one leaf from each tree."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

import numpy as np

from jostle.goals.threshold import logit
from jostle.proofs.estimators.bisection import first_true
from jostle.proofs.estimators.inputs import LARGEST, Array

SINGLE, DOUBLE = 2.0**-24, 2.0**-53  # One operation has at most this relative error.


@dataclass(frozen=True, kw_only=True)
class Tree:
    """Each array has an entry for each node, and the root comes first."""

    left: Array  # It is negative at a leaf.
    right: Array
    feature: Array
    threshold: Array
    empty_left: Array
    has_blanks: Array  # Such a node also takes the ensemble's `blanks` as empty.
    values: Array  # It is shaped (nodes, the classes that the tree adds to), and is zero except at the leaves.
    first_class: int = 0  # A forest's tree adds to all classes, and a boosted tree only to this one.
    # A node that splits on categories has a set of them here, and whether that set goes left.
    sets: dict[int, tuple[Array, bool]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    trees: list[Tree]
    base: Array
    is_left: Callable[[Array, Array], Array]  # It casts and compares values with thresholds as the library does.
    numbers: Callable[[object], Array]  # It turns the pipeline's output into the values that are compared.
    slack: float  # Rounding may move the lead of one class over another by so much.
    blanks: tuple[float, float] = (np.inf, np.inf)  # The range includes its start and not its end.
    exact: bool = False  # If true, leaves that hold short binary fractions add up without rounding.
    probabilities: Callable[[object], Array] | None = None  # The model's own must be the softmax of the scores.
    order: Array | None = None  # If the library reorders the features, this says where each came from.


class Nodes:
    """The nodes of all the trees are numbered together. A value goes left if it is below the node's `bound`."""

    def __init__(self, ensemble: Ensemble) -> None:
        trees = ensemble.trees
        sizes = np.array([len(tree.left) for tree in trees])
        names = [part.name for part in fields(Tree) if part.name not in ("sets", "first_class")]
        joined = {name: np.concatenate([getattr(tree, name) for tree in trees]) for name in names}
        self.roots = sizes.cumsum() - sizes
        self.tree = np.repeat(np.arange(len(trees)), sizes)
        self.is_leaf = joined["left"] < 0
        self.left, self.right = (joined[side] + self.roots[self.tree] for side in ("left", "right"))
        self.feature = np.where(self.is_leaf, 0, joined["feature"])
        self.empty_left, self.has_blanks = joined["empty_left"].astype(bool), joined["has_blanks"].astype(bool)
        self.values, self.blanks = joined["values"], ensemble.blanks
        self.first_class = np.array([tree.first_class for tree in trees])
        self.sets = {root + node: held for root, tree in zip(self.roots, trees) for node, held in tree.sets.items()}
        self.has_set = np.isin(np.arange(len(self.left)), list(self.sets))
        thresholds, position = np.unique(np.where(self.is_leaf, 0.0, joined["threshold"]), return_inverse=True)
        bounds = first_true(lambda values: ~ensemble.is_left(values, thresholds), len(thresholds), LARGEST**2)
        self.bound = bounds[position]

    def value_for(self, nodes: Array, classes: Array | int) -> Array:
        """Return what each node adds to the score of its class."""
        column = classes - self.first_class[self.tree[nodes]]
        adds = (column >= 0) & (column < self.values.shape[1])
        return np.where(adds, self.values[nodes, column * adds], 0)

    def by_class(self, values: Array, classes: int) -> Array:
        """Add up values shaped (rows, trees, the classes that a tree adds to), into (rows, classes)."""
        if values.shape[2] == classes:
            return np.asarray(values.sum(1))
        places = np.arange(len(values))[:, None] * classes + self.first_class
        return np.bincount(places.ravel(), values.ravel(), len(values) * classes).reshape(-1, classes)

    def goes_left(self, nodes: Array, values: Array) -> Array:
        left = values < self.bound[nodes]
        by_set = np.flatnonzero(self.has_set[nodes])
        by_set = by_set[nodes[by_set].argsort()]
        distinct, starts = np.unique(nodes[by_set], return_index=True)
        for node, entries in zip(distinct, np.split(by_set, starts[1:])):
            members, members_left = self.sets[node]
            left[entries] = np.isin(np.trunc(values[entries]), members) == members_left
        blank = self.has_blanks[nodes] & (values >= self.blanks[0]) & (values < self.blanks[1])
        return np.where(np.isnan(values) | blank, self.empty_left[nodes], left)


def as_single(values: Array) -> Array:
    return values.astype(np.float32).astype(float)


def set_bits(words: Array) -> Array:
    return np.flatnonzero(np.unpackbits(np.asarray(words, "<u4").view(np.uint8), bitorder="little"))


def class_of(output: int, outputs: int) -> int:
    """Return the class that a boosted tree adds to. A single output is the score of the second class."""
    return output if outputs > 1 else 1


def log_odds_base(offsets: Array, probability: float | None) -> Array:
    base = np.array([0.0, *offsets] if len(offsets) == 1 else offsets, float)
    return base if probability is None else base - [0, logit(probability)]


def threshold_slack(probability: float | None) -> float:
    """Return how far, in log-odds, a threshold may move when it is compared in single precision."""
    return 0.0 if probability is None else 4 * SINGLE / (1 - probability) + 4 * SINGLE * abs(logit(probability))


def boosting_slack(trees: list[Tree], base: Array, rounding: float, probability: float | None) -> float:
    largest, classes = np.array([np.abs(tree.values).max() for tree in trees]), [tree.first_class for tree in trees]
    operations = np.bincount(classes, largest > 0, len(base)) + 8  # The base, the weights and the link add a few.
    errors = 2 * rounding * operations * (np.bincount(classes, largest, len(base)) + np.abs(base) + 1)
    return float(np.sort(errors)[-2:].sum()) + threshold_slack(probability)
