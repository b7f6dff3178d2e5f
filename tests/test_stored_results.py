"""Stored proofs belong to one model, and stored results to one goal."""

import json
import shutil
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import stored_cases
import torch
from helpers import linear_case
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import jostle
from jostle.goals import Goal
from jostle.runs.stored_proofs import ProofChecker


@pytest.fixture
def rechecks(monkeypatch):
    """A list that grows each time that a shard's proofs are made again."""
    made, confirms = [], ProofChecker.confirms
    monkeypatch.setattr(ProofChecker, "confirms", lambda *arguments: made.append(1) or confirms(*arguments))
    return made


@pytest.mark.parametrize(
    "released", sorted(stored_cases.STORED.glob("format-[23]/*")), ids=lambda path: "/".join(path.parts[-2:])
)
def test_a_released_folder_resumes_with_its_work(released, tmp_path, rechecks):
    name = released.name
    model, arguments, keywords = stored_cases.CASES[name]()
    folder = shutil.copytree(released, tmp_path / "run")
    stored = jostle.load(folder)
    first_shard = min(folder.rglob("000000.safetensors"))
    work = first_shard.read_bytes()
    if name == "stopped":
        model = model.__call__  # the run was of a function
    report = jostle.evaluate(model, *arguments, out=folder, prove=stored.settings.get("prove"), **keywords)
    assert first_shard.read_bytes() == work and not list(folder.rglob("earlier-*"))
    assert bool(rechecks) == (stored.proved_accuracy is not None or stored.safe_distance is not None)
    if name == "stopped":
        assert report.verdict != "inconclusive"
    else:
        assert (report.robust_accuracy, report.proved_accuracy) == (stored.robust_accuracy, stored.proved_accuracy)


def tree(*flipped):
    """It says yes above 0.5, apart from a narrow stripe at each of `flipped`."""
    values = np.arange(0.001, 1, 0.002)
    labels = (values > 0.5) ^ np.isin(values.round(3), flipped)
    return DecisionTreeClassifier().fit(values[:, None], labels.astype(int))


ROWS, LABELS = np.array([[0.1], [0.3], [0.47], [0.9]]), np.array([0, 0, 0, 1])


def forget_the_fingerprint(folder):
    spec = json.loads((folder / "run.json").read_text())
    del spec["model_content"]
    (folder / "run.json").write_text(json.dumps(spec))


@pytest.mark.parametrize("radius", [{"eps": 0.05}, {"radii": [0.05, 0.25]}, {}], ids=["eps", "radii", "no eps"])
@pytest.mark.parametrize("fingerprinted", [True, False])
def test_a_retrained_tree_gets_no_old_proof(tmp_path, radius, fingerprinted):
    settings, new = {"effort": "quick", "budget": 400, **radius}, tree(0.321)
    old = jostle.evaluate(tree(), ROWS, LABELS, out=tmp_path, **settings)
    if not fingerprinted:
        forget_the_fingerprint(tmp_path)
    report, fresh = (jostle.evaluate(new, ROWS, LABELS, out=out, **settings) for out in (tmp_path, None))
    assert (report.by_radius, report.distance_curve) == (fresh.by_radius, fresh.distance_curve)
    assert (report.by_radius, report.distance_curve) != (old.by_radius, old.distance_curve)
    assert "earlier-1" in str(report) and jostle.load(tmp_path / "earlier-1").json() == old.json()


def test_proofs_are_made_again_only_without_a_fingerprint(tmp_path, rechecks):
    def run():
        return jostle.evaluate(tree(), ROWS, LABELS, eps=0.05, effort="quick", out=tmp_path).json()

    first = run()
    assert run() == first and not rechecks
    forget_the_fingerprint(tmp_path)
    assert run() == first and len(rechecks) == 1
    assert run() == first and len(rechecks) == 1


def test_a_network_keeps_the_proofs_that_hold_again(tmp_path, rechecks):
    model, arguments, _ = stored_cases.no_eps()
    settings = {"radii": [0.02, 0.1], "prove": True, "effort": "quick", "out": tmp_path}
    first = jostle.evaluate(model, *arguments, **settings)
    forget_the_fingerprint(tmp_path)
    assert first.proved_accuracy and jostle.evaluate(model, *arguments, **settings).json() == first.json() and rechecks


def test_a_function_does_not_keep_the_enumeration_of_another(tmp_path):
    def run(exceptions):
        def model(rows):
            return np.where(rows["n"].isin(exceptions), -1.0, rows["n"] - 10.5)[:, None]

        table, features = pd.DataFrame({"n": [2, 20, 40], "y": [0, 1, 1]}), {"columns": {"n": {"eps": 3}}}
        return jostle.evaluate(model, table, label="y", features=features, budget=100, out=tmp_path)

    first = run([])
    assert first.proved_accuracy == 1 and run([]).json() == first.json()
    assert run([22]).proved.tolist() == [True, False, True]


MODEL, X, Y = linear_case(shape=(6,), count=8)
SETTINGS = {"eps": 0.1, "effort": "quick", "budget": 150}


class Clipped(nn.Module):
    def __init__(self, limit):
        super().__init__()
        self.net, self.limit, self.calls = MODEL, limit, 0

    def forward(self, x):
        self.calls += 1
        return self.net(x).clamp(max=self.limit)


def test_a_setting_makes_another_model_and_a_counter_does_not(tmp_path):
    model = Clipped(100.0)
    first = jostle.evaluate(model, X, Y, out=tmp_path, **SETTINGS)
    assert jostle.evaluate(model, X, Y, out=tmp_path, **SETTINGS).json() == first.json()
    assert "in Clipped.limit, so" in jostle.evaluate(Clipped(200.0), X, Y, out=tmp_path, **SETTINGS).notes[-1]


@dataclass(frozen=True)
class ByALead(Goal):
    """A rival must win by this much."""

    lead: float = 0.0
    spared: tuple[int, ...] = ()

    def scores(self, answers, reference):
        return answers.scores + self.lead * nn.functional.one_hot(reference, answers.scores.shape[1])


@dataclass(frozen=True)
class WithCosts(Goal):
    costs: torch.Tensor = field(default_factory=lambda: torch.zeros(4))

    def scores(self, answers, reference):
        return answers.scores + self.costs


class Unsure(Goal):
    """It has no field, and counts a narrow win as fooled."""

    def scores(self, answers, reference):
        return answers.scores - 0.2 * nn.functional.one_hot(reference, answers.scores.shape[1])


@pytest.mark.parametrize("goal", [ByALead(lead=-0.2, spared=(1, 2)), Unsure()], ids=["fields", "none"])
def test_an_own_goal_is_stored_as_itself(goal, tmp_path):
    report = jostle.evaluate(MODEL, X, Y, goal=goal, out=tmp_path, **SETTINGS)
    assert type(goal).__name__ in report.settings["goal"] and jostle.load(tmp_path).html() == report.html()
    recount = jostle.verify(tmp_path, MODEL)
    assert recount.passed and recount.confirmed
    assert jostle.evaluate(MODEL, X, Y, goal=goal, out=tmp_path, **SETTINGS).json() == report.json()
    for other in (None, ByALead(lead=-0.3)):
        with pytest.raises(jostle.InputError, match="What changed: the goal"):
            jostle.evaluate(MODEL, X, Y, goal=other, out=tmp_path, **SETTINGS)
    with pytest.raises(jostle.InputError, match="the goal"):
        jostle.compare(tmp_path, jostle.evaluate(MODEL, X, Y, **SETTINGS))


def test_a_goal_that_a_folder_cannot_describe_is_asked_for(tmp_path):
    goal = WithCosts(costs=torch.tensor([0, 0.1, 0, 0]))
    jostle.evaluate(MODEL, X, Y, goal=goal, out=tmp_path, **SETTINGS)
    assert jostle.load(tmp_path).html() and jostle.verify(tmp_path, MODEL, goal=goal).passed
    with pytest.raises(jostle.InputError, match=r"goal=\.\.\."):
        jostle.verify(tmp_path, MODEL)
    with pytest.raises(jostle.InputError, match="the run's goal is WithCosts"):
        jostle.verify(tmp_path, MODEL, goal=WithCosts())
