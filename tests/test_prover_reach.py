"""Provers at the edges: very many classes or categories, a grid for each input, powers, and boosters' odd forms."""

import importlib
import itertools
import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from xgboost import XGBClassifier, XGBRFClassifier

import jostle
from jostle.domains.build import build_problem
from jostle.domains.tables.rules.constraints import Constraints, Room
from jostle.domains.tables.rules.reachable import reachable_rows
from jostle.domains.tables.rules.terms import Term
from jostle.goals import Goal
from jostle.models.options import ModelOptions
from jostle.models.oracle import Oracle
from jostle.problem.options import Options
from jostle.proofs.claims import NoProof
from jostle.proofs.estimators import estimator_prover, features
from jostle.proofs.networks.prover import NetworkProver
from jostle.spaces.linf import LinfBall
from jostle.spec.keywords import ThreatOptions
from jostle.threats.from_keywords import ball_threat

pytestmark = pytest.mark.filterwarnings("ignore")
READER = importlib.import_module("jostle.proofs.estimators.read_xgboost")


def peak_megabytes(work):
    """Return what the work gives, and the most memory that numpy and Python held for it."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def decision(model, x, eps, labels, goal=None):
    """Return a function that reads the model, and says which of the first rows are proved."""
    problem = build_problem(model, x, None, Options(threat=ThreatOptions(radii=[eps])))
    region = problem.threats[0].around(problem.source.read(0, len(labels)), torch.arange(len(labels)))
    labels = torch.as_tensor(labels)
    return lambda: estimator_prover(problem.model, goal or Goal(), LinfBall).decide(region, labels, 0).proved.tolist()


def test_a_linear_model_of_many_classes():
    classes, x = 1200, np.array([[0.5], [0.505]])
    model = LogisticRegression().fit([[0], [1]], [0, 1])
    centres = np.append(np.linspace(2, 3, classes - 2), [0.4, 0.62])  # The nearest centre wins.
    model.classes_, model.coef_, model.intercept_ = np.arange(classes), 2 * centres[:, None], -(centres**2)
    proved, peak = peak_megabytes(decision(model, x, 0.007, [classes - 2] * 2))
    assert proved == [True, False] and peak < 5


def test_boosted_trees_of_many_classes():
    classes = 400
    x, y = np.repeat(np.arange(classes), 2)[:, None] / classes, np.repeat(np.arange(classes), 2)
    model = XGBClassifier(n_estimators=2, max_depth=2, min_child_weight=0, reg_lambda=0, max_bin=512, n_jobs=1)
    model.fit(x, y)
    rows = x[2:18:2] + 0.5 / classes
    proved, peak = peak_megabytes(decision(model, rows, 0.1 / classes, model.predict(rows)))
    assert all(proved) and peak < 12


class LargestTensor(TorchDispatchMode):
    size = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize(("last_lead", "robust"), [(0.2, True), (0.05, False)])
def test_a_network_of_many_classes(last_lead, robust):
    """All scores move together, so only the full bound decides. The one rival that can win is the last to be tried."""
    classes, x = 2000, torch.full((3, 2), 0.5)
    model = nn.Linear(2, classes).requires_grad_(False)
    model.weight[:], model.bias[:] = torch.tensor([5.0, 0]), -0.01
    model.weight[-1, 1], model.bias[-1], model.bias[0] = 1, -0.5 - last_lead, 0
    prover = NetworkProver(Oracle(model, x, ModelOptions()), Goal(), x)
    region = ball_threat((1, 2), x.dtype, 0.1).around(x[:1], torch.arange(1))
    with LargestTensor() as largest:
        assert prover.decide(region, torch.tensor([0]), 600).proved.tolist() == [robust]
    assert largest.size < classes**2 / 10


@pytest.mark.parametrize("bad", [None, 0, 1499])
@pytest.mark.parametrize(
    ("encoder", "classifier"),
    [
        (OneHotEncoder(), LogisticRegression(C=1e4)),
        (OneHotEncoder(sparse_output=False), LogisticRegression(C=1e4, max_iter=30)),
        (OneHotEncoder(), DecisionTreeClassifier()),
        (OrdinalEncoder(), DecisionTreeClassifier()),
    ],
)
def test_a_column_of_many_categories(encoder, classifier, bad, monkeypatch):
    """Where one category turns the decision, it must be found in whichever block it lies."""
    monkeypatch.setattr(features, "_VALUES_AT_ONCE", 2**17 if isinstance(encoder, OneHotEncoder) else 2**10)
    table = pd.DataFrame({"zip": [f"z{code:04}" for code in range(1500)], "a": np.arange(1500) % 2 * 1.0})
    rows = pd.concat([table, *[table.iloc[[bad or 0]].assign(a=0.0)] * 40 * (bad is not None)])
    y = (rows.a > 0.5) | (rows.zip == f"z{bad or 0:04}") & (bad is not None)
    model = make_pipeline(make_column_transformer((encoder, ["zip"]), remainder="passthrough"), classifier).fit(rows, y)
    proved, peak = peak_megabytes(decision(model, table[2:4], 0.01, [0]))
    assert proved == [bad is None] and peak < 10


def test_a_large_one_hot_group_is_not_listed():
    clean = (np.arange(3000) == 0) * 1.0
    room = Room(clean, np.zeros(3000), np.ones(3000), np.ones(3000, bool))
    rows, peak = peak_megabytes(lambda: reachable_rows(Constraints(one_hot=(tuple(range(3000)),)), room, 100))
    assert rows is None and peak < 5


def test_each_input_has_the_grid_of_its_own_bounds():
    """Only the second input's grid has a value, 0.6, at which the tree says yes."""
    tree = DecisionTreeClassifier().fit([[0.54], [0.6], [0.66]], [0, 1, 0])
    x, lower = np.array([[0.5], [0.35]]), np.array([[0.0], [0.1]])
    report = jostle.evaluate(tree, x, [0, 0], eps=0.55, bounds=(lower, lower + 1), levels=5, effort="quick")
    assert report.proved.tolist() == report.robust.tolist() == [True, False]
    assert report.adversarial[1, 0] == pytest.approx(0.6)


def test_the_span_of_a_power_holds_its_values():
    power = Term("**", (Term("column", column=0), Term("column", column=1)))
    bases, exponents = [(-2, -1), (-2, 3), (0, 2), (0.5, 3), (-2, -2)], [(2, 2), (3, 3), (-1, -1), (0.5, 0.5), (-1, 2)]
    finite = 0
    for base, exponent in itertools.product(bases, exponents):
        least, most = power.span(*np.array([base, exponent], float).T)
        values = power.value(np.array(list(itertools.product(np.linspace(*base, 21), np.linspace(*exponent, 13)))))
        assert not ((values < least) | (values > most)).any()
        finite += bool(np.isfinite(most - least))
    assert finite == 16


def body_table():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"side": random.integers(2, 6, 200), "mass": random.uniform(10, 90, 200)})
    table["load"] = table.mass / table.side**2
    return table, (table.load > 4).astype(int)


def test_a_power_of_a_fixed_column_is_proved():
    table, y = body_table()
    columns = {"side": {"immutable": True}, "mass": {"eps": 5, "bounds": [0, 99]}, "load": {"computed": "mass/side**2"}}
    tree = DecisionTreeClassifier().fit(table, y)
    report = jostle.evaluate(tree, table[:12], y[:12], features={"columns": columns}, effort="quick")
    assert 0 < report.proved_accuracy == report.robust_accuracy


def test_xgboosts_forest_is_proved():
    table, y = body_table()
    report = jostle.evaluate(XGBRFClassifier(n_estimators=5, n_jobs=1).fit(table, y), table[:12], y[:12], eps="5%")
    assert 0 < report.proved_accuracy == report.robust_accuracy


def test_a_booster_that_is_read_with_too_few_rounds_is_not_proved():
    table, y = body_table()
    model, trees = XGBClassifier(n_estimators=4, n_jobs=1).fit(table, y), READER._trees
    too_few = mock.patch.object(READER, "_trees", lambda *given: trees(*given)[:-1])
    with too_few, pytest.raises(NoProof, match="own probabilities"):
        decision(model, table, "5%", [0])()
