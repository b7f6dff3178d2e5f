"""A new norm is one class, and one entry in `NORMS`. A linear model's exact distances show that it works."""

import math

import numpy as np
import pytest
import torch
from helpers import sealed
from torch import nn

import jostle
from jostle.attacks import METHODS
from jostle.spaces import NORMS
from jostle.spaces.smooth import SmoothBall


class L4Ball(SmoothBall):
    name = "l4"
    order = 4.0


def linear_case(shape=(3, 6, 6), count=16, classes=4):
    """Return a model, inputs that are far from the bounds, their labels, and their distances to the boundary."""
    generator = torch.Generator().manual_seed(0)
    layer = nn.utils.skip_init(nn.Linear, math.prod(shape), classes).requires_grad_(False)
    layer.weight.normal_(generator=generator)
    layer.bias.copy_(-0.5 * layer.weight.sum(1))
    model = nn.Sequential(nn.Flatten(), layer).eval()
    x = 0.35 + 0.3 * torch.rand(count, *shape, generator=generator)
    scores = model(x)
    top, y = scores.max(1)
    dual_norms = (layer.weight - layer.weight[y, None]).norm(4 / 3, dim=2)
    return model, x, y, ((top[:, None] - scores) / dual_norms).nan_to_num(math.inf).amin(1)


MODEL, X, Y, EXACT = linear_case()
# The radius lies in the widest of the middle gaps between the distances, so that no input is at the very edge.
MIDDLE = EXACT.sort().values[4:-4]
EPS = float((MIDDLE[1:] * MIDDLE[:-1]).sqrt()[(MIDDLE[1:] / MIDDLE[:-1]).argmax()])
ROBUST = EXACT > EPS


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(NORMS, L4Ball.name, L4Ball)


def lengths(points):
    return (torch.as_tensor(points) - X).flatten(1).norm(4, dim=1)


def evaluate(access, **keywords):
    model, x = (MODEL, X) if access == "gradients" else (sealed(MODEL), X.numpy())
    return jostle.evaluate(model, x, Y, norm="l4", effort="quick", budget=400, **keywords)


@pytest.mark.parametrize("access", ["gradients", "scores"])
def test_evaluate_breaks_just_the_inputs_within_eps(access):
    report = evaluate(access, eps=EPS)
    assert report.robust.tolist() == ROBUST.tolist()
    assert lengths(report.adversarial).max() <= EPS and "l4" in str(report).lower()


@pytest.mark.parametrize(("access", "slack"), [("gradients", 1.01), ("scores", 1.02)])
def test_with_no_eps_the_distances_are_the_exact_ones(access, slack):
    ratio = torch.as_tensor(evaluate(access).distance) / EXACT
    assert ratio.min() > 0.999 and ratio.max() < slack


def test_no_proof_is_false():
    report = evaluate("gradients", eps=EPS, prove=True)
    assert not (report.proved & ~ROBUST).any() and torch.equal(report.robust, ROBUST)


@pytest.mark.parametrize("eps", [EPS, None])
def test_no_proof_of_a_linear_estimator_is_false(eps):
    estimator = pytest.importorskip("sklearn.linear_model").LogisticRegression()
    estimator.fit(X.flatten(1).numpy(), np.arange(len(X)) % 4)
    estimator.coef_, estimator.intercept_ = (values.double().numpy() for values in MODEL.parameters())
    x = X.flatten(1).double().numpy()
    report = jostle.evaluate(estimator, x, Y, eps=eps, norm="l4", prove=True, effort="quick", budget=400)
    if eps is None:
        assert (report.safe_distance <= EXACT.numpy()).all() and (report.distance > 0.999 * EXACT.numpy()).all()
    else:
        assert not (report.proved & ~ROBUST.numpy()).any() and report.robust.tolist() == ROBUST.tolist()


def test_a_run_folder_opens_and_verifies(tmp_path):
    evaluate("gradients", eps=EPS, out=tmp_path)
    stored = jostle.load(tmp_path)
    assert torch.equal(stored.robust, ROBUST) and "l4" in stored.html().lower()
    assert jostle.verify(tmp_path, MODEL).passed


@pytest.mark.parametrize("method", [name for name in METHODS if name != "square"])
def test_each_attack_finds_examples_within_the_ball(method):
    eps = 1.5 * EPS
    result = jostle.attack(MODEL, X, Y, eps=eps, norm="l4", method=method, budget=400)
    assert result.success[~ROBUST].all() and not result.success[eps < EXACT].any()
    assert lengths(result.adversarial).max() <= eps


def test_the_default_attack_comes_near_the_edge_of_what_is_possible():
    eps = 1.05 * EXACT.view(-1, 1, 1, 1)
    assert jostle.attack(MODEL, X, Y, eps=eps, norm="l4", budget=400).success.all()


def test_an_attack_that_is_made_for_other_norms_refuses():
    with pytest.raises(jostle.InputError, match="works in linf and l2, not l4"):
        jostle.attack(MODEL, X, Y, eps=EPS, norm="l4", method="square")
