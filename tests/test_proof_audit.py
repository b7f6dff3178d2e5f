"""A search on the proved inputs catches a prover that is wrong, also where its other checks do not."""

from unittest import mock

import numpy as np
import pytest
import torch
from helpers import causes
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import jostle
from jostle.evaluation.strategies import proved_distances, proving, restarts
from jostle.proofs.claims import Verdicts
from jostle.proofs.estimators.linear_prover import LinearProver
from jostle.proofs.estimators.tree_prover import TreeProver
from jostle.proofs.networks.prover import NetworkProver

X = np.random.default_rng(0).uniform(0.3, 0.7, (200, 3)).astype(np.float32)
Y = (X[:, 0] > 0.5).astype(int)
PROVERS = {"linear": LinearProver, "trees": TreeProver, "network": NetworkProver}


def model_of(kind):
    if kind != "network":
        return (LogisticRegression(C=100) if kind == "linear" else DecisionTreeClassifier()).fit(X, Y)
    layer = nn.Linear(3, 2)
    layer.weight.data, layer.bias.data = torch.tensor([[0.0, 0, 0], [10, 0, 0]]), torch.tensor([0.0, -5])
    return layer


def proves_everything(self, region, labels, seconds):
    return Verdicts(torch.ones_like(labels).bool(), torch.full_like(region.clean, torch.nan))


@pytest.fixture
def only_the_audit(monkeypatch):
    """No attack gets to the inputs before the prover does, and the prover's other checks are off."""
    for module, name in ((proving, "compare_at_corners"), (proving, "try_decoys"), (proved_distances, "try_decoys")):
        monkeypatch.setattr(module, name, lambda *arguments: None)
    for name in ("plain_pgd", "soft_round", "step_toward_each_rival", "restart_round", "wide_round", "descend"):
        monkeypatch.setattr(restarts, name, lambda *arguments, **keywords: None)


@pytest.mark.parametrize("eps", [0.1, None])
@pytest.mark.parametrize("kind", PROVERS)
def test_a_false_proof_voids_all_proofs(kind, eps, only_the_audit):
    with mock.patch.object(PROVERS[kind], "decide", proves_everything):
        report = jostle.evaluate(model_of(kind), X[:12], Y[:12], eps=eps, effort="quick", budget=200, prove=True)
    assert report.verdict == "inconclusive" and "broken_proof" in causes(report)
    assert report.proved_accuracy is None and report.safe_distance is None and not report.proved.any()
    assert "No proof of this run counts" in " ".join(str(report).split()) and "is exact" not in str(report)


def test_with_no_radius_a_proved_ball_that_holds_an_example_voids_all_proofs():
    """Only the radii just past the examples are proved, so the bisection records nothing false."""
    try_decoys = proved_distances.try_decoys

    def with_a_faulty_prover(*arguments):
        with mock.patch.object(TreeProver, "decide", proves_everything):
            try_decoys(*arguments)

    with mock.patch.object(proved_distances, "try_decoys", with_a_faulty_prover):
        report = jostle.evaluate(model_of("trees"), X[:4], Y[:4], effort="quick", budget=200)
    assert "broken_proof" in causes(report) and report.safe_distance is None


@pytest.mark.parametrize("kind", PROVERS)
def test_true_proofs_outlast_the_search(kind):
    report = jostle.evaluate(model_of(kind), X[:12], Y[:12], eps=0.1, effort="quick", prove=True)
    assert 0 < report.proved_accuracy == report.robust_accuracy < 1 and "is exact" in str(report)
    assert (report.queries[report.proved] > 30).all()


@pytest.mark.parametrize("eps", [0.1, None])
def test_a_small_budget_keeps_queries_for_the_search(eps):
    report = jostle.evaluate(model_of("trees"), X[:12], Y[:12], eps=eps, effort="quick", budget=40)
    assert "broken_proof" not in causes(report)
    assert report.proved.any() if eps else report.safe_distance.any()
