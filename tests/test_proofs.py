"""Proofs through `evaluate`. Small networks are judged by a grid over the whole ball."""

import itertools
import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from helpers import Around, causes, sealed
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import jostle
from jostle.cli import main
from jostle.evaluation.strategies import proving
from jostle.goals import Aim, Goal
from jostle.models.options import ModelOptions
from jostle.models.oracle import Oracle
from jostle.proofs.claims import Verdicts
from jostle.proofs.networks.prover import NetworkProver
from jostle.threats.from_keywords import ball_threat


def centred(model, x):
    """So that the classes are all in use."""
    model.eval().requires_grad_(False)
    last = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    last.weight *= 10
    last.bias -= model(x).mean(0)
    return model, x, model(x).argmax(1)


def perceptron(count=40, seed=0):
    torch.manual_seed(seed)
    layers = nn.Linear(2, 24), nn.ReLU(), nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 3)
    layers[0].weight.data *= 6
    return centred(nn.Sequential(*layers), torch.rand(count, 2))


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding="same", groups=2)
        self.norm, self.head = nn.BatchNorm2d(4), nn.Linear(16, 3)
        self.norm.running_var.uniform_(0.5, 2)
        self.register_buffer("mean", torch.tensor([0.4, 0.6]).view(1, 2, 1, 1))

    def forward(self, x):
        values = F.relu(self.norm(self.first((x - self.mean) / 0.25)), inplace=True)
        branch = F.leaky_relu(self.second(values), 0.1)
        branch += values
        values = F.avg_pool2d(F.max_pool2d(F.relu6(branch), 2), 2)
        return self.head(F.dropout(values.flatten(1), 0.5, self.training))


def convolutional():
    torch.manual_seed(0)
    return centred(Everything(), torch.rand(12, 2, 8, 8))


def best_on_a_grid(model, x, labels, eps, norm, aim=Aim.LEAVE):
    steps = torch.cartesian_prod(*[torch.linspace(-1, 1, 61)] * 2)
    if norm == "l2":
        steps = steps / steps.norm(dim=1, keepdim=True).clamp(min=1)
    return aim.margin(model((x[:, None] + eps * steps).clamp(0, 1)), labels).amax(1)


def reason(report):
    assert report.proved_accuracy is None and not report.proved.any()
    return next(finding.summary for finding in report.findings if finding.cause == "no_proof")


@pytest.mark.parametrize(("norm", "seed"), list(itertools.product(["linf", "l2"], range(2))))
def test_the_prover_alone_agrees_with_a_grid(norm, seed):
    model, x, y = perceptron(seed=seed)
    x = 0.2 + 0.6 * x
    y, eps = model(x).argmax(1), 0.08
    region = jostle_region(x, eps, norm)
    proved = NetworkProver(Oracle(model, x, ModelOptions()), Goal(), x[:3]).decide(region, y, 5).proved
    best = best_on_a_grid(model, x, y, eps, norm)
    assert not proved[best > 0].any() and proved[best < -0.02].all()
    assert 5 < proved.sum() < 35


def jostle_region(x, eps, norm):
    return ball_threat(x.shape, x.dtype, eps=eps, norm=norm).around(x, torch.arange(len(x)))


def test_both_bounds_are_shown_for_each_radius():
    model, x, y = perceptron()
    report = jostle.evaluate(model, x, y, radii=[0.03, 0.08], effort="quick", prove=True)
    for entry in report.by_radius:
        truth = float((best_on_a_grid(model, x, y, entry["eps"], "linf") <= 0).double().mean())
        assert 0 < entry["proved_accuracy"] == entry["robust_accuracy"] == truth < 1
    assert (report.proved == report.robust).all() and "exact" in str(report) and "exact" in report.html()
    assert json.loads(report.json())["proved"] == report.proved.tolist()


def test_a_target_is_proved_out_of_reach():
    model, x, y = perceptron()
    report = jostle.evaluate(model, x, y, eps=0.1, target=0, effort="quick", prove=True)
    best = best_on_a_grid(model, x, 0 * y, 0.1, "linf", Aim.REACH)
    assert not report.proved[best > 0].any() and report.proved[best < 0].float().mean() > 0.8


@pytest.mark.parametrize("form", ["module", "softmax", "onnx"])
def test_every_covered_layer(form, tmp_path):
    model, x, y = convolutional()
    given = nn.Sequential(model, nn.Softmax(1)) if form == "softmax" else model
    if form == "onnx":
        torch.onnx.export(model, (x[:1],), given := tmp_path / "model.onnx", verbose=False)
    report = jostle.evaluate(given, x, y, eps=0.004, effort="quick", prove=1)
    assert report.verdict == "consistent" and 0.2 < report.proved_accuracy <= report.robust_accuracy < 1


@pytest.mark.parametrize(
    "ending",
    [lambda s: s.sigmoid(), lambda s: s.squeeze(1), lambda s: s.sigmoid().view(-1), lambda s: s[:, 0].sigmoid()],
)
def test_one_score_with_a_threshold(ending):
    model, x, _ = perceptron()
    single = Around(model, lambda net, rows: ending(net(rows)[:, :1]))
    y = (model(x)[:, 0].sigmoid() > 0.3).long()
    report = jostle.evaluate(single, x, y, eps=0.08, threshold=0.3, effort="quick", prove=True)
    assert 0 < report.proved_accuracy == report.robust_accuracy < 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (torch.tanh, "'tanh'"),
        (lambda x: x * x, "'mul'"),
        (lambda x: (x * 255).round() / 255, "'round'"),
        (lambda x: x if x.max() < 2 else -x, "decides by them"),
        (lambda x: torch.from_numpy(x.detach().numpy()), "out of torch"),
        (lambda x: x + 0.01 * torch.randn_like(x), "at random"),
        (lambda x: x.half().float(), "float16"),
        (lambda x: x.clamp(max=torch.tensor([torch.inf, 59])), "only some"),
        (lambda x: (x + torch.tensor([0, -torch.inf])).relu(), "'add'"),
    ],
)
def test_what_is_not_understood_is_named(change, named):
    model, x, y = perceptron(8)
    changed = Around(model, lambda net, rows: net(change(rows)))
    assert named in reason(jostle.evaluate(changed, x, y, eps=0.01, budget=300, prove=True))


def test_other_reasons_for_no_proof():
    model, x, y = perceptron(8)
    settings = {"eps": 0.01, "budget": 300, "prove": True}
    assert "cannot be read" in reason(jostle.evaluate(sealed(model), x.numpy(), y, **settings))
    assert "goal TopK" in reason(jostle.evaluate(model, x, y, top_k=2, **settings))
    wide = nn.Sequential(nn.Linear(2, 100_001), nn.ReLU(), nn.Linear(100_001, 3))
    assert "too large" in reason(jostle.evaluate(wide, x, **settings))


def test_a_prover_that_read_another_model_is_caught():
    model, x, y = perceptron()
    with mock.patch.object(NetworkProver, "margins", lambda self, points, labels: -torch.ones(len(points))):
        assert "does not answer as" in reason(jostle.evaluate(model, x, y, eps=0.05, effort="quick", prove=True))


def test_a_false_proof_makes_the_run_inconclusive():
    def everything(self, region, labels, seconds):
        return Verdicts(torch.ones_like(labels).bool(), torch.full_like(region.clean, torch.nan))

    model, x, y = perceptron()
    with mock.patch.object(NetworkProver, "decide", everything):
        report = jostle.evaluate(model, x, y, eps=0.05, effort="quick", prove=True)
    assert report.verdict == "inconclusive" and "broken_proof" in causes(report)
    assert report.proved_accuracy is None and not report.proved.any()


def test_estimators_are_exact_unasked():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.integers(0, 10, (200, 2)), columns=["a", "b"])
    y = (x.a + x.b + random.normal(size=200) > 9).astype(int)
    forest, x, y = RandomForestClassifier(9, random_state=0).fit(x, y), x[:40], y[:40]
    moves = itertools.product([-1, 0, 1], repeat=2)
    truth = np.all([forest.predict((x + list(move)).clip(0, 9)) == y for move in moves], 0)
    features = {"defaults": {"eps": 1, "bounds": [0, 9]}}
    report = jostle.evaluate(forest, x, y, features=features)
    assert (report.proved == truth).all() and (report.robust == truth).all() and report.queries.max() < 100
    assert jostle.evaluate(forest, x, y, features=features, prove=False, budget=50).proved_accuracy is None
    neighbours = KNeighborsClassifier().fit(x, y)
    tried = jostle.evaluate(neighbours, x, y, features=features, budget=50)
    assert tried.proved_accuracy == tried.robust_accuracy > 0 and "no_proof" not in [f.cause for f in tried.findings]
    assert "KNeighbors" in reason(jostle.evaluate(neighbours, x + 0.1, y, eps=0.05, budget=50))


def test_inputs_of_one_value():
    x = np.linspace(0, 1, 21)
    tree = DecisionTreeClassifier().fit(x[:, None], x > 0.51)
    assert (jostle.evaluate(tree, x, x > 0.51, eps=0.1).proved == (abs(x - 0.525) > 0.1)).all()


def test_a_misreading_at_one_radius_voids_the_others():
    model, x, y = perceptron()
    margins = NetworkProver.margins

    def right_nearby(self, points, labels):
        far = torch.cdist(points, x, p=torch.inf).amin(1) > 0.02
        return margins(self, points, labels) + far

    with mock.patch.object(NetworkProver, "margins", right_nearby):
        report = jostle.evaluate(model, x, y, radii=[0.01, 0.1], effort="quick", prove=True)
    assert report.verdict == "inconclusive" and [entry["proved_accuracy"] for entry in report.by_radius] == [None] * 2


def test_proofs_are_stored_and_resume(tmp_path):
    model, x, y = perceptron()
    settings = {"eps": 0.05, "effort": "quick", "prove": 5, "out": tmp_path}
    decide, asked = NetworkProver.decide, []

    def interrupted(self, region, labels, seconds):
        asked.append(len(labels))
        if len(asked) == 5:
            raise KeyboardInterrupt
        return decide(self, region, labels, seconds)

    with mock.patch.object(NetworkProver, "decide", interrupted):
        with pytest.raises(KeyboardInterrupt):
            jostle.evaluate(model, x, y, **settings)
        report = jostle.evaluate(model, x, y, **settings)
    assert len(asked) == proving._PARTS + 2 and report.proved_accuracy == report.robust_accuracy
    assert (jostle.load(tmp_path).proved == report.proved).all()
    with pytest.raises(jostle.InputError, match="proofs asked for"):
        jostle.evaluate(model, x, y, **settings | {"prove": False})


@pytest.mark.parametrize("prove", [0, -1, "yes", float("inf")])
def test_bad_seconds_are_refused(prove):
    with pytest.raises(jostle.InputError, match="seconds"):
        jostle.evaluate(*perceptron(), eps=0.1, prove=prove)


def test_the_gate(tmp_path, monkeypatch, capsys):
    _, x, y = perceptron()
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=x, y=y)
    (tmp_path / "m.py").write_text(
        "from test_proofs import nn, perceptron\nnet = perceptron()[0]\ncurved = nn.Sequential(net, nn.ELU())"
    )

    def status(model, more):
        return main(f"evaluate m.py:{model} data.npz --eps 0.03 --effort quick --min-proved-accuracy {more}".split())

    assert [status("net", 0.1), status("net", "0.99 --prove 1"), status("curved", 0.1)] == [0, 1, 3]
    assert "Gate on proofs: failed" in capsys.readouterr().out and status("net", "0.1 --no-prove") == 2


@pytest.mark.parametrize("name", ["mnist_wong_kolter", "mnist_fc2", "mnist_cnn_a_adv"])
def test_no_attackable_input_is_proved(zoo, name):
    """Without the attacks, which would take these inputs first."""
    known, model = zoo.ground_truth(name), zoo.load(name)
    rows = np.flatnonzero(known["status"] == "attackable")[:6]
    prover = NetworkProver(Oracle(model, known["x"], ModelOptions()), Goal(), known["x"][:3])
    assert len(rows)
    for row in rows:
        region = jostle_region(known["x"][row, None], float(known["eps"][row]), "linf")
        assert not prover.decide(region, known["y"][row, None], 1).proved.any()
