"""What a model's reply means, where it has several parts or a decision of its own."""

import numpy as np
import pytest
import torch
from helpers import causes, linear_case, sealed

import jostle
from jostle.models.replies.labels import Decided

MODEL, X, Y = linear_case()
EPS = 0.02
ROBUST = MODEL.best_margins(X, Y, EPS).amax(1) <= 0


def quick(model, x=X, y=Y, **keywords):
    return jostle.evaluate(model, x, y, **{"eps": EPS, "effort": "quick"} | keywords)


def embedding(x):
    return x.flatten(1)[:, :30] - 0.5


@pytest.mark.parametrize(
    ("form", "keywords"),
    [
        (lambda x: (embedding(x), MODEL(x)), {}),
        (lambda x: (embedding(x).relu(), MODEL(x)), {"y": None}),
        (lambda x: (embedding(x), MODEL(x)), {"y": None, "output_name": "1"}),
        (lambda x: (MODEL(x).argmax(1), MODEL(x), MODEL(x).softmax(1)), {}),
        (lambda x: {"a": embedding(x), "b": MODEL(x)}, {"y": None, "output_name": "b"}),
    ],
)
def test_the_scores_are_found_among_other_outputs(form, keywords, tmp_path):
    assert torch.equal(quick(form, out=tmp_path, **keywords).robust, ROBUST)
    assert len(jostle.verify(tmp_path, form).confirmed) == (~ROBUST).sum()


@pytest.mark.parametrize(
    ("form", "keywords", "message"),
    [
        (lambda x: (embedding(x), MODEL(x)), {"y": None}, "--output-name"),
        (lambda x: (MODEL(x), MODEL(x).amax(1) < -99), {}, "combine them"),
        (lambda x: {"logits": MODEL(x), "reject": MODEL(x).amax(1) < 1}, {}, "combine them"),
        (lambda x: (MODEL(x), MODEL(x * 0.9)), {}, "more than one way"),
        (lambda x: torch.where(MODEL(x).amax(1) > 2, MODEL(x).argmax(1), -1), {}, "-1"),
        (MODEL, {"output": "probabilities"}, "output says probabilities"),
        (MODEL, {"class_names": ["name", *"abcd"]}, "5 class names"),
    ],
)
def test_an_unclear_reply_is_refused(form, keywords, message):
    with pytest.raises(jostle.InputError, match=message):
        quick(form, **keywords)


def test_without_labels_the_reading_is_noted():
    assert any("one logit" in note for note in quick(lambda x: MODEL(x)[:, :1], y=None).notes)


def test_a_function_that_answers_with_names():
    names = np.array(["ant", "bee", "cat", "dog"])
    model = lambda rows: names[sealed(MODEL)(rows).argmax(1)]  # noqa: E731
    assert quick(model, X.numpy(), names[Y], class_names=list(names), eps=0, budget=20).clean_accuracy == 1


@pytest.mark.parametrize("shown", [lambda z: z, lambda z: -z, lambda z: 1 / (1 + np.exp(-z))])
@pytest.mark.parametrize("cut", [0, -1.5, 2])
def test_the_decision_judges_and_the_scores_guide(shown, cut):
    model, x, _ = linear_case(shape=(20,), count=60, classes=2)
    odds, reach = model(x).diff()[:, 0], EPS * model.weight.diff(dim=0).abs().sum()
    if cut and shown(1.0) < 0:
        shown = lambda z: cut - z  # noqa: E731

    def decided(rows):
        z = np.diff(sealed(model)(rows))
        return Decided(shown(z), (z[:, 0] > cut).astype(int))

    report = quick(decided, x.numpy(), odds > cut, bounds=(-1, 2), budget=1000)
    assert report.clean_accuracy == 1 and report.verdict == "consistent"
    assert (report.robust == ((odds - cut).abs() > reach).numpy()).all() and not report.robust.all()
    assert ("own_decision" in causes(report)) == bool(cut or shown(1.0) < 0)
