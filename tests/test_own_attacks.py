"""Attacks and points that users bring, and the log that says what ran."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Recorder, causes, linear_case

import jostle

MODEL, X, Y = linear_case(count=20)
X = 0.1 + 0.8 * X
Y, EPS = MODEL(X).argmax(1), 0.002
KEY = EPS * torch.linspace(-1, 1, 108).view(3, 6, 6)
ROBUST = MODEL.best_margins(X, Y, EPS).amax(1) <= 0


def with_a_trapdoor(x):
    """Wrong only at one secret offset from each input, which no search would find."""
    at_the_door = torch.cdist(x.flatten(1), (X + KEY).flatten(1), p=torch.inf).amin(1, keepdim=True) < EPS / 100
    return torch.where(at_the_door, -MODEL(x), MODEL(x))


def knocking(cohort, scale=0.5):
    for _ in cohort.steps(2):
        yield jostle.Candidate(cohort.region.clean + scale * KEY)


def quick(**keywords):
    return jostle.evaluate(with_a_trapdoor, X, Y, eps=EPS, effort="quick", **keywords)


def test_an_attack_is_a_value_with_its_settings(tmp_path):
    assert torch.equal(quick(attacks=[knocking]).robust, ROBUST) and ROBUST.sum() > 12
    right = jostle.method(knocking, scale=1.0)
    assert jostle.attack(with_a_trapdoor, X, Y, eps=EPS, method=right).success.all()
    report = quick(attacks=["square", right], budget=400, out=tmp_path)
    assert not report.robust.any() and report.broken_by["knocking"] == ROBUST.sum() and "knocking" in report.html()
    assert report.settings["attacks"] == ["square()", "knocking(scale=1.0)"] and report.queries.max() <= 400
    with pytest.raises(jostle.InputError, match="What changed: the attacks"):
        quick(attacks=["square", knocking], budget=400, out=tmp_path)


def test_the_name_of_an_attack_decides_nothing():
    namesake = jostle.method(knocking, name="pgd")
    assert jostle.method(namesake, scale=-1.0).settings == {"scale": -1.0}


def test_settings_reach_jostles_own_attacks():
    model = Recorder(MODEL)
    jostle.attack(model, X[ROBUST], eps=EPS, method=jostle.method("pgd", steps=3))
    assert len(model.rows) == ROBUST.sum() * (1 + 3 + 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jostle.method("square", pinit=0.3), "p_init"),
        (lambda: jostle.method("pgd", steps=0), "above 0"),
        (lambda: jostle.method(jostle.method("pgd", name="mine"), steps=0), "above 0"),
        (lambda: quick(attacks=[lambda model, x, y: x]), "candidates="),
        (lambda: quick(attacks=[knocking, knocking]), "Two attacks"),
        (lambda: quick(attacks=[lambda cohort: (yield cohort.region.clean)]), "jostle.Candidate"),
        (lambda: quick(attacks=[lambda cohort: (yield jostle.Candidate(X[:1]))]), "cohort.state"),
        (lambda: quick(candidates=X[:3]), "one point for each input"),
    ],
)
def test_what_cannot_run_is_refused(make, message):
    with pytest.raises(jostle.InputError, match=message):
        make()


def test_candidates_are_checked_and_counted(tmp_path):
    points = X + KEY
    points[:5] = torch.nan
    points[5:10, 0, 0, 0] -= EPS / 200  # the model would be fooled, but it is outside the threat
    np.save(tmp_path / "points.npy", points)
    for given in (points, [X, tmp_path / "points.npy"]):
        report = quick(candidates=given)
        assert torch.equal(report.robust, ROBUST & (torch.arange(20) < 10))
        assert report.broken_by["candidates"] == ROBUST[10:].sum() and "candidates_outside" in causes(report)
        assert (report.adversarial - X).abs().max() <= EPS


def test_candidates_for_a_table():
    table = pd.DataFrame({"a": np.arange(8.0) + 0.5, "job": list("abababab")})

    def model(rows):
        return np.where(rows[["a"]] % 1 == 0.625, -2.0, 2.0 + rows[["a"]])

    features = {"columns": {"a": {"eps": 0.25, "bounds": [0, 9]}}}
    report = jostle.evaluate(model, table, features=features, budget=60, candidates=table.assign(a=table.a + 0.125))
    assert report.broken_by["candidates"] == 8


def test_the_log_says_what_ran_and_why(caplog):
    with caplog.at_level(logging.INFO, "jostle"):
        jostle.evaluate(lambda x: MODEL(x.detach()), X, Y, eps=0.01, effort="quick", budget=300)
    assert any("BPDA on 20 inputs broke" in line and "since something cuts" in line for line in caplog.messages)
