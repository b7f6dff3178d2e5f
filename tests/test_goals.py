"""Each goal on a linear model, against the exact answer of a linear program."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import Around, causes, linear_case, sealed
from scipy.optimize import linprog
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import jostle

MODEL, X, Y = linear_case(shape=(10,), count=48, classes=5)
EPS = 0.08
every_access = pytest.mark.parametrize("access", ["gradients", "scores", "labels"])


def best_lead(x, slopes, offsets=0):
    """The most that the least of some linear functions of (x - 0.5) can be, within the threat."""
    slopes = slopes.numpy()
    bounds = [*zip((x - EPS).clamp(min=0).tolist(), (x + EPS).clamp(max=1).tolist()), (None, None)]
    limits = np.c_[-slopes, np.ones(len(slopes))], offsets - slopes.sum(1) / 2
    return -linprog([0] * len(x) + [-1], *limits, bounds=bounds).fun


def evaluate(access, scores, labels, x, y, **goal):
    model = {"gradients": scores, "scores": sealed(scores), "labels": sealed(labels)}[access]
    report = jostle.evaluate(model, x if access == "gradients" else x.numpy(), y, eps=EPS, budget=1500, **goal)
    assert report.verdict != "inconclusive"
    return report


def assert_exact(report, exact, access="scores"):
    if access == "labels":  # a label cannot lead to a sliver of the ball
        assert all(report.robust[exact]) and report.robust.sum() <= sum(exact) + 2 < 25
        return
    assert 5 < sum(exact) < len(exact) - 5 and report.robust.tolist() == exact


def abstaining(x):
    """Class 4 means no answer."""
    return torch.where(MODEL(x).argmax(1) == 4, -1, MODEL(x).argmax(1))


@every_access
def test_reject(access, tmp_path):
    y, weight = MODEL(X)[:, :4].argmax(1), MODEL.weight
    exact = [
        all(best_lead(x, weight[rival] - weight[[int(label), 4]]) <= 0 for rival in range(4) if rival != label)
        for x, label in zip(X, y)
    ]
    report = evaluate(access, MODEL, abstaining, X, y, reject=-1 if access == "labels" else 4, out=tmp_path)
    assert_exact(report, exact, access)
    assert report.clean_rejected == (Y == 4).double().mean() > 0 and report.clean_accuracy == (Y != 4).double().mean()
    assert f"{report.clean_rejected:.1%}" in str(report) and f"<b>{report.clean_rejected:.1%}</b>" in report.html()
    answers = MODEL(torch.as_tensor(report.adversarial)).argmax(1)
    assert ((answers != y) & (answers != 4)).tolist() == (~report.robust).tolist()
    assert jostle.verify(tmp_path, sealed(abstaining) if access == "labels" else MODEL).passed


def test_a_model_that_rejects_everything_passes_no_gate():
    report = jostle.evaluate(lambda x: torch.full((len(x),), -1), X, Y, eps=EPS, reject=-1, budget=300)
    assert report.clean_rejected == 1 and not report.passes(0)


def test_reject_with_a_target():
    y = MODEL(X)[:, :4].argmax(1)
    report = jostle.evaluate(MODEL, X, y, eps=2 * EPS, reject=4, target=0)
    assert (MODEL(report.adversarial).argmax(1) == 0)[y != 0].tolist() == (~report.robust[y != 0]).tolist()
    assert 5 < sum(report.broken_by.values()) < 40


@pytest.mark.parametrize(
    "keywords, note",
    [
        ({"target": 3}, "The target is class 3."),
        ({"target": "dog", "class_names": ["ant", "bee", "cat", "dog", "eel"]}, "The target is class dog."),
        ({"target": (Y == 0).long()}, "Each input has its own target, from 2 classes in all."),
    ],
)
def test_the_summary_names_the_target(keywords, note, tmp_path):
    report = jostle.evaluate(MODEL, X, Y, eps=EPS, effort="quick", out=tmp_path / "run", **keywords)
    assert f"  - {note}" in str(report).splitlines()
    assert note in jostle.load(tmp_path / "run").notes


def test_rejecting_under_70_percent_confidence(zoo):
    def cautious(net, x):
        confidence, label = net(x).softmax(1).max(1)
        return torch.where(confidence < 0.7, -1, label)

    model, (x, y) = Around(zoo.load("mnist_cnn_a_adv"), cautious), (part[:100] for part in zoo.data("mnist"))
    report = jostle.evaluate(model, x, y, eps=0.3, reject=-1, effort="quick", budget=2000)
    assert 85 < report.robust.sum() <= 92 and report.clean_rejected == pytest.approx(0.08)


@every_access
def test_top_k(access):
    weight, y = MODEL.weight, MODEL(X).topk(2).indices[torch.arange(48), torch.arange(48) % 2]
    exact = [
        all(best_lead(x, weight[list(pair)] - weight[label]) <= 0 for pair in itertools.combinations(others, 2))
        for x, label in zip(X, y)
        for others in [set(range(5)) - {int(label)}]
    ]
    report = evaluate(access, MODEL, lambda x: MODEL(x).topk(2).indices, X, y, top_k=2)
    assert report.clean_accuracy == 1
    assert_exact(report, exact, access)


@pytest.mark.parametrize("access", ["gradients", "scores"])
@pytest.mark.parametrize("form", [lambda z: z, lambda z: z.softmax(1), lambda z: z.diff().sigmoid()])
def test_threshold(access, form):
    model, x, _ = linear_case(shape=(10,), count=48, classes=2)
    slope, cut = model.weight.diff(dim=0), math.log(0.2 / 0.8)
    y = (model(x).diff()[:, 0] > cut).long()
    exact = [best_lead(row, sign * slope, -sign * cut) <= 0 for row, sign in zip(x, (1 - 2 * y).tolist())]
    report = evaluate(access, lambda v: form(model(v)), None, x, y, threshold=0.2)
    assert_exact(report, exact)
    assert report.clean_accuracy == 1
    by_labels = jostle.attack(lambda v: form(model(v)), x, y, eps=EPS, threshold=0.2, method="labels", budget=500)
    assert (~by_labels.success).tolist() == exact


def test_a_probability_at_the_threshold_is_no():
    forest = RandomForestClassifier(10, random_state=0).fit(X, Y % 2)
    x = np.random.default_rng(0).random((200, 10))
    assert (forest.predict_proba(x)[:, 1] == 0.3).any()
    assert jostle.evaluate(forest, x, forest.predict_proba(x)[:, 1] > 0.3, eps=0, threshold=0.3).clean_accuracy == 1


@every_access
def test_multi_label(access, tmp_path):
    model, x, _ = linear_case(shape=(10,), count=48, classes=3)
    x = (1.6 * x - 0.3).clamp(0, 1)
    y = (model(x) > 0).long()
    exact = [
        all(best_lead(row, (1 - 2 * tag) * weight[None]) <= 0 for weight, tag in zip(model.weight, tags))
        for row, tags in zip(x, y)
    ]
    report = evaluate(
        access, lambda v: model(v).sigmoid(), lambda v: model(v) > 0, x, y, multi_label=True, out=tmp_path
    )
    assert sum(exact) >= 3 and report.robust.tolist() == exact and report.clean_accuracy == 1
    assert [entry["inputs"] for entry in report.by_class] == y.sum(0).tolist() and "not 0" in report.html()


def test_an_estimator_of_tags():
    x, y = X.double().numpy(), (MODEL(X) > 0).long().numpy()
    model = OneVsRestClassifier(LogisticRegression(C=100)).fit(x, y)
    result = jostle.attack(model, x, model.predict(x), eps=0.02, multi_label=True, budget=100)
    assert 5 < result.success.sum() < 43
    assert (result.success == (model.predict(result.adversarial) != model.predict(x)).any(1)).all()


def with_gaps(scores, fill):
    top = scores.topk(2)
    return torch.full_like(scores, fill).scatter(1, top.indices, top.values)


def listed(scores, form):
    top = scores.softmax(1).topk(2)
    return [form(zip(classes, values)) for classes, values in zip(top.indices.tolist(), top.values.tolist())]


TOP_TWO = {
    "topk": lambda z: z.topk(2),
    "NaN": lambda z: with_gaps(z, math.nan),
    "minus infinity": lambda z: with_gaps(z, -math.inf),
    "zeros": lambda z: with_gaps(z.softmax(1), 0),
    "dicts": lambda z: listed(z, dict),
    "lists": lambda z: listed(z, lambda pairs: [{"label": label, "score": score} for label, score in pairs]),
}


@pytest.mark.parametrize("form", TOP_TWO)
def test_replies_with_only_the_top_scores(form):
    def model(rows):
        return TOP_TWO[form](MODEL(torch.from_numpy(rows)))

    report = jostle.evaluate(model, X.numpy(), Y, eps=EPS, budget=800)
    assert_exact(report, (MODEL.best_margins(X, Y, EPS).amax(1) <= 0).tolist())
    assert causes(report) == {"no_gradient", "calls_alone"} and "the top 2 classes" in str(report.notes)
    with pytest.raises(jostle.InputError, match="only the top 2"):
        jostle.attack(model, X.numpy(), Y, eps=EPS, top_k=3)


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (MODEL, {"reject": -1}, "could never say that"),
        (MODEL, {"reject": 4}, "y holds 4"),
        (MODEL, {"top_k": 5}, "no answer is wrong"),
        (lambda x: MODEL(x).argmax(1), {"top_k": 2}, "only the top 1"),
        (MODEL, {"threshold": 0.3}, "for two classes"),
        (MODEL, {"threshold": 3}, "between 0 and 1"),
        (lambda x: MODEL(x).argmax(1), {"threshold": 0.3}, "needs scores"),
        (MODEL, {"multi_label": True}, "a row of 0 and 1"),
        (MODEL, {"multi_label": True, "y": F.one_hot(Y % 3)}, "3 tags"),
        (MODEL, {"top_k": 2, "reject": 4}, "do not combine"),
    ],
)
def test_a_goal_that_cannot_take_effect_is_refused(model, keywords, message):
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(model, X, **{"y": Y, "eps": EPS} | keywords)
