"""Every prover against enumeration, on seeded random problems that are small enough to list.

The allowed points are listed here from the keywords' documented meaning, with no help from `Threat` or `Ball`.
On a grid the list is complete. Without one it holds the corners and a lattice between them.
"""

import itertools
from collections import Counter
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
import torch
from lightgbm import LGBMClassifier
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch import nn
from xgboost import XGBClassifier

from jostle import spaces
from jostle.goals import Goal, Threshold
from jostle.models.adapters.estimators.estimator import Estimator
from jostle.models.input_adapter import adapted
from jostle.models.options import ModelOptions
from jostle.models.oracle import Oracle
from jostle.proofs.claims import NoProof
from jostle.proofs.estimators import estimator_prover
from jostle.proofs.networks.prover import NetworkProver
from jostle.spaces.l0 import L0Ball
from jostle.threats.from_keywords import ball_threat

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS, LEVELS, THRESHOLD = 10, 5, 0.35
SHAPES = [(3,), (2, 2), (2, 1, 2)]  # The last is a picture of two pixels, with two channels each.
NORMS, GOALS = ["linf", "l2", "l1", "l0"], ["usual", "target", "threshold"]
COVERED = {"linear": NORMS, "trees": ["linf"], "network": ["linf", "l2"]}
TREES = [
    lambda: RandomForestClassifier(3, max_depth=4, random_state=0),
    lambda: GradientBoostingClassifier(n_estimators=3, learning_rate=0.8, random_state=0),
    lambda: XGBClassifier(n_estimators=3, max_depth=3, learning_rate=0.8, n_jobs=1),
    lambda: LGBMClassifier(n_estimators=3, num_leaves=5, learning_rate=0.8, min_child_samples=3, n_jobs=1, verbose=-1),
]


@dataclass
class Case:
    """Arrays are float64, have a row for each input, and are in the units before standardising."""

    norm: str
    dtype: torch.dtype
    clean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    mask: np.ndarray
    eps: np.ndarray
    on_grid: bool
    mean: float
    std: float

    def stored(self, values):
        return torch.from_numpy((values - self.mean) / self.std).to(self.dtype)

    def region(self):
        statistics = {} if self.std == 1 else {"mean": self.mean, "std": self.std}
        levels = LEVELS if self.on_grid else None
        limits = {"bounds": (self.lower, self.upper), "mask": self.mask, "levels": levels, **statistics}
        threat = ball_threat(self.clean.shape, self.dtype, self.eps, self.norm, **limits)
        return threat.around(self.stored(self.clean), torch.arange(ROWS))

    def allowed(self, row):
        clean, eps = self.clean[row], self.eps[row].item()
        choices = []
        for value, lower, upper, free in zip(
            *(one[row].flat for one in (self.clean, self.lower, self.upper, self.mask))
        ):
            if not self.on_grid and self.norm != "l0":
                lower, upper = max(lower, value - 0.9999 * eps), min(upper, value + 0.9999 * eps)
            choices.append(np.unique([value, *np.linspace(lower, upper, LEVELS)]) if free else [value])
        points = np.array(list(itertools.product(*choices))).reshape(-1, *clean.shape)
        offsets = points - clean
        if self.norm == "l0":
            changed = np.abs(offsets) > 1e-9
            lengths = (changed.any(1) if clean.ndim == 3 else changed).reshape(len(points), -1).sum(1)
        else:
            order = {"linf": np.inf, "l2": 2, "l1": 1}[self.norm]
            lengths = np.linalg.norm(offsets.reshape(len(points), -1), order, axis=1)
        return self.stored(points[lengths <= eps])


def random_case(random, norm, shape, dtypes):
    dtype, full = dtypes[random.integers(len(dtypes))], (ROWS, *shape)
    whole = dtype == torch.uint8
    on_grid, own_bounds, masked, standardised = random.random(4) < [0.6, 0.6, 0.5, 0.3]
    each = (ROWS if own_bounds else 1, *[1] * len(shape))
    lower = random.integers(0, 3, each) if whole else random.uniform(0, 0.3, each)
    step = np.ones(each) if whole else random.uniform(0.1, 0.2, each)
    position = random.integers(0, LEVELS, full) if on_grid or whole else random.uniform(0, LEVELS - 1, full)
    steps = random.choice([1.1, 1.5, 2.1], (ROWS, *each[1:]))
    return Case(
        norm=norm,
        dtype=dtype,
        clean=lower + position * step,
        lower=np.broadcast_to(lower, full).astype(float),
        upper=np.broadcast_to(lower + (LEVELS - 1) * step, full).copy(),
        mask=random.random(full) < (0.7 if masked else 2),
        eps=np.ones_like(steps) if norm == "l0" else steps * step,
        on_grid=bool(on_grid or whole),
        mean=0.4 if standardised and not whole else 0.0,
        std=0.25 if standardised and not whole else 1.0,
    )


def fitted(kind, random, case, classes):
    """Return a function from points to probabilities, and one from a goal to the prover."""
    shape, width = case.clean.shape[1:], case.clean[0].size
    x = case.stored(random.uniform(case.lower.min(), case.upper.max(), (120, *shape)))
    if kind == "network":
        torch.manual_seed(int(random.integers(2**31)))
        model = nn.Sequential(nn.Flatten(), nn.Linear(width, 8), nn.ReLU(), nn.Linear(8, classes))
        model = model.to(case.dtype).requires_grad_(False)
        model[1].bias -= model[1](x.flatten(1)).mean(0)
        model[3].weight *= 3 / model(x).std(0).mean()
        model[3].bias -= model(x).mean(0)
        oracle = Oracle(model, x, ModelOptions())
        return lambda points: model(points).softmax(1).numpy(), lambda goal: NetworkProver(oracle, goal, x[:3])
    rows = x.flatten(1).numpy()
    signal = rows @ random.normal(size=width)
    y = signal.argsort().argsort() * classes // len(signal)
    model = (LogisticRegression(C=10) if kind == "linear" else TREES[random.integers(len(TREES))]()).fit(rows, y)
    wrapped = adapted(Estimator(model), shape, case.dtype, byte_scale=True)
    return (
        lambda points: model.predict_proba(points.flatten(1).numpy()),
        lambda goal: estimator_prover(wrapped, goal, spaces.NORMS[case.norm]),
    )


def tally(kind, norm, shape, goal_name, seed):
    """Count the inputs of one problem by whether they are robust, and whether they were proved."""
    random = np.random.default_rng([seed, len(shape), *f"{kind} {norm} {goal_name}".encode()])
    dtypes = [torch.float32, torch.float64] if kind == "network" else [torch.float32, torch.float64, torch.uint8]
    case, classes = random_case(random, norm, shape, dtypes), 2 if goal_name == "threshold" else 3
    probabilities, prover_for = fitted(kind, random, case, classes)
    goal = Threshold(probability=THRESHOLD) if goal_name == "threshold" else Goal(targeted=goal_name == "target")

    def decisions(points):
        found = probabilities(points)
        return (found[:, 1] > THRESHOLD).astype(int) if goal_name == "threshold" else found.argmax(1)

    labels = (decisions(case.stored(case.clean)) + goal.targeted) % classes
    allowed = [case.allowed(row) for row in range(ROWS)]
    owners = np.repeat(np.arange(ROWS), [len(points) for points in allowed])
    fooled = (decisions(torch.cat(allowed)) == labels[owners]) == goal.targeted
    with torch.no_grad():
        proved = prover_for(goal).decide(case.region(), torch.from_numpy(labels), 0.05).proved
    return Counter(zip((np.bincount(owners, fooled, ROWS) == 0).tolist(), proved.tolist()))


def totals(kind, norm, seeds):
    problems = itertools.product(SHAPES, GOALS, range(seeds))
    return sum((tally(kind, norm, *problem) for problem in problems), Counter())


@pytest.mark.parametrize(("kind", "norm"), [(kind, norm) for kind, norms in COVERED.items() for norm in norms])
def test_no_proof_is_false_and_most_robust_inputs_are_proved(kind, norm):
    counts = totals(kind, norm, seeds=6 if kind == "trees" else 3)
    breakable, false_proofs, missed, proved = (counts[key] for key in itertools.product([False, True], repeat=2))
    assert false_proofs == 0
    assert min(proved, breakable) > 0.1 * counts.total()
    assert proved > (0.5 if kind == "network" else 0.8) * (proved + missed)


@pytest.mark.parametrize(("kind", "norm"), [(k, norm) for k in COVERED for norm in NORMS if norm not in COVERED[k]])
def test_other_norms_are_refused(kind, norm):
    with pytest.raises(NoProof, match=norm):
        tally(kind, norm, SHAPES[0], "usual", 0)


def counting_values(region, corner, slopes):
    """This is a fault: it spends the count on single values, though a pixel's channels change as one."""
    return region.highest(corner * slopes, torch.ones(len(corner)))


def test_it_finds_a_prover_that_counts_values_for_pixels():
    with mock.patch.object(L0Ball, "_best_shares", counting_values):
        assert totals("linear", "l0", seeds=3)[False, True] > 0
