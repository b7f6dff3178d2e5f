"""Thresholds on cosines and distances, and models whose lowest score wins."""

import numpy as np
import pytest
import torch
from helpers import linear_case
from sklearn.svm import LinearSVC

import jostle
from jostle.cli import main

X = torch.linspace(0.025, 0.975, 20)[:, None].repeat(1, 2)
YES = (X[:, 0] > 0.6).long()
ROBUST = ((X[:, 0] - 0.6).abs() > 0.1).tolist()
QUICK = {"eps": 0.1, "effort": "quick", "budget": 300}


@pytest.mark.parametrize(
    ("slope", "offset", "output"),
    [(2, -1, "score"), (-900, 1000, "score"), (-1, 1, "score"), (1e-3, -7e-3, "similarity"), (-5, 5, "distance")],
)
def test_the_threshold_is_compared_as_it_is(tmp_path, slope, offset, output):
    def model(batch):
        return slope * batch.mean(1) + offset

    report = jostle.evaluate(model, X, YES, threshold=slope * 0.6 + offset, output=output, out=tmp_path, **QUICK)
    assert report.clean_accuracy == 1 and report.robust.tolist() == ROBUST and report.verdict == "consistent"
    assert f"yes {'above' if slope > 0 else 'below'} a score" in str(jostle.load(tmp_path))
    assert len(jostle.verify(tmp_path, model).confirmed) == ROBUST.count(False)


@pytest.mark.parametrize("output", ["similarity", "distance"])
def test_a_score_at_the_threshold_is_no(output):
    report = jostle.evaluate(lambda v: (4 * v[:, 0]).floor(), X, 0 * YES, eps=0, threshold=2, output=output)
    assert report.clean_accuracy == (0.75 if output == "similarity" else 0.5)


def test_an_estimator_s_decision_function():
    model = LinearSVC().fit(X, YES)
    labels = model.decision_function(X) > -0.4
    assert jostle.evaluate(model, X.numpy(), labels, eps=0, threshold=-0.4, output="score").clean_accuracy == 1


def test_the_command_takes_any_threshold(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("pairs.npz", x=X, y=YES)
    (tmp_path / "raw_model.py").write_text("def score(batch):\n    return -10 * batch.mean(1)")
    words = "evaluate raw_model.py:score pairs.npz --eps 0.1 --effort quick --threshold -6 --output score"
    assert main(words.split()) == 0 and f"{np.mean(ROBUST):.1%}" in capsys.readouterr().out


def centred(batch):
    return 2 * batch.mean(1) - 1


@pytest.mark.parametrize(
    ("model", "labels", "keywords", "message"),
    [
        (centred, YES, {"threshold": 0.2}, "output='score'.*output='logits'"),
        (centred, 0 * YES + 1, {"threshold": 0.2}, "output='score'"),
        (centred, None, {"threshold": 0.2}, "output='score'"),
        (lambda batch: 4 * centred(batch), YES, {"threshold": 0.8}, "output='score'"),
        (centred, YES, {"threshold": 1.5}, "output='score'"),
        (centred, YES, {"output": "score"}, "needs threshold"),
        (centred, YES, {"output": "distance"}, "Pass threshold"),
        (centred, torch.arange(20) % 2, {"output": "score", "threshold": 0}, "which side"),
        (centred, 0 * YES + 1, {"output": "score", "threshold": 2}, "which side"),
        (centred, None, {"output": "score", "threshold": 0, "target": 1}, "which side"),
        (lambda batch: batch, YES, {"output": "score", "threshold": 0}, "one raw number"),
        (lambda batch: batch, YES, {"output": "distance", "top_k": 2}, "does not combine"),
    ],
)
def test_what_cannot_be_known_is_refused(model, labels, keywords, message):
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(model, X, labels, **keywords, **QUICK)


def test_a_logit_that_the_labels_confirm_is_read_as_one():
    labels = (5 * centred(X)).sigmoid() > 0.3
    report = jostle.evaluate(lambda batch: 5 * centred(batch), X, labels, eps=0, threshold=0.3)
    assert report.clean_accuracy == 1 and "read as a logit" in str(report)


@pytest.mark.parametrize("labels", [None, (centred(X) > 0).long()])
def test_an_output_with_a_logit_s_range_is_read_as_one(labels):
    report = jostle.evaluate(lambda batch: 5 * centred(batch), X, labels, eps=0.1, threshold=0.1, effort="quick")
    stated = jostle.evaluate(
        lambda batch: 5 * centred(batch), X, labels, eps=0.1, threshold=0.1, effort="quick", output="logits"
    )
    assert report.robust.tolist() == stated.robust.tolist() and "read as a logit" in str(report)


def test_a_model_whose_lowest_score_wins_is_named_and_then_read_so(tmp_path):
    model, x, y = linear_case(shape=(12,), count=20)

    def costs(batch):
        return 9 - model(batch)

    (finding,) = (one for one in jostle.evaluate(costs, x, y, **QUICK).findings if one.cause == "near_chance")
    assert "lowest score matches the label for 100%" in finding.summary and "--output distance" in finding.advice
    report = jostle.evaluate(costs, x, y, output="distance", out=tmp_path, **QUICK)
    assert torch.equal(report.robust, model.best_margins(x, y, 0.1).amax(1) <= 0) and report.robust.any()
    assert jostle.verify(tmp_path, costs).passed
