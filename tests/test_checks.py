"""Defences that change no decision must not change the figure, and each must be named."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import Around, causes, linear_case, sealed
from torch import nn

import jostle

EPS = 0.08


@pytest.fixture(scope="module")
def plain(digits):
    report = jostle.evaluate(*digits, eps=EPS)
    assert report.verdict == "consistent" and 15 < report.robust.sum() < 45
    return int(report.robust.sum())


def under_no_grad(net, x):
    with torch.no_grad():
        return net(x)


def reversed_gradient(net, x):
    return net(2 * x.detach() - x)


def scrambled_gradient(net, x):
    return net(x.detach() + (x - x.detach()).flip(2, 3))


def with_top_margin(shown):
    def defence(net, x):
        logits = net(x)
        top, index = logits.topk(2, 1)
        margin = top[:, :1] - top[:, 1:]
        return logits.scatter_add(1, index[:, :1], shown(margin) - margin)

    return defence


SAME_DECISIONS = {
    "under no_grad": (under_no_grad, "no_gradient"),
    "through numpy": (lambda net, x: net(torch.from_numpy(x.numpy())), "no_gradient"),
    "reversed gradient": (reversed_gradient, "misleading_gradient"),
    "scrambled gradient": (scrambled_gradient, "misleading_gradient"),
    "scores to two decimals": (lambda net, x: (net(x) * 100).round() / 100, "zero_gradient"),
    "huge logits": (lambda net, x: net(x) * 1e4, "saturated_scores"),
    "cold softmax": (lambda net, x: (net(x) * 1000).softmax(1), "saturated_scores"),
    "class indices": (lambda net, x: net(x).argmax(1), "labels_only"),
    "smoothed one-hot": (lambda net, x: 0.9 * F.one_hot(net(x).argmax(1), 10) + 0.01, "labels_only"),
    "inverted margin": (with_top_margin(lambda margin: 1 / (1 + margin)), "shaped_scores"),
    "rippled margin": (with_top_margin(lambda margin: 1.1 + torch.sin(4 * margin)), "shaped_scores"),
}


@pytest.mark.parametrize("name", SAME_DECISIONS)
def test_a_defended_module(digits, plain, name):
    (net, x, y), (defence, cause) = digits, SAME_DECISIONS[name]
    report = jostle.evaluate(Around(net, defence), x, y, eps=EPS, budget=2500)
    assert report.verdict == "masked" and cause in causes(report)
    assert abs(report.robust.sum() - plain) <= 1
    assert torch.equal(net(report.adversarial).argmax(1) == y, report.robust)


@pytest.mark.parametrize("name", ["cold softmax", "class indices", "inverted margin"])
def test_a_defence_that_cannot_be_looked_into(digits, plain, name):
    (net, x, y), (defence, cause) = digits, SAME_DECISIONS[name]
    report = jostle.evaluate(sealed(Around(net, defence)), x.numpy(), y, eps=EPS, budget=6000)
    assert report.verdict == "masked" and cause in causes(report)
    assert plain - 1 <= report.robust.sum() <= plain + 3


class Blocker(nn.Module):
    def forward(self, x):
        return x.detach().clone()


@pytest.mark.parametrize("step", [Blocker(), Around(None, lambda _, x: (x * 255).round() / 255)])
def test_a_step_among_the_layers_is_passed_through(digits, plain, step):
    net, x, y = digits
    report = jostle.evaluate(nn.Sequential(step, *net), x, y, eps=EPS)
    assert report.verdict == "masked" and report.broken_by["through"] >= 10 and report.robust.sum() <= plain + 1
    assert report.pgd_accuracy is None or report.pgd_accuracy > report.robust_accuracy + 0.2


def test_a_gradient_that_fails_on_a_few_inputs_only(digits, plain):
    net, x, y = digits
    weak = (~jostle.evaluate(net, x, y, eps=0.7 * EPS).robust & (net(x).argmax(1) == y)).nonzero()[-4:, 0]

    def patchy(batch):  # with no modules to look into
        near = torch.cdist(batch.flatten(1), x[weak].flatten(1), p=math.inf).amin(1) <= EPS + 1e-3
        batch = torch.where(near.view(-1, 1, 1, 1), batch.detach(), batch).flatten(1)
        return F.linear(F.linear(batch, net[1].weight, net[1].bias).relu(), net[3].weight, net[3].bias)

    assert len(weak) == 4 and not jostle.evaluate(patchy, x, y, eps=EPS, budget=1500).robust[weak].any()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_scripted_network_inside_a_defence(digits, plain):
    net, x, y = digits
    report = jostle.evaluate(Around(torch.jit.script(net), under_no_grad), x, y, eps=EPS, budget=2500)
    assert report.broken_by["through"] >= 10 and report.robust.sum() <= plain + 1


def test_a_surrogate_gives_its_gradient(digits, plain):
    net, x, y = digits
    report = jostle.evaluate(
        sealed(lambda rows: net(rows).argmax(1)), x.numpy(), y, eps=EPS, surrogate=net, budget=2000
    )
    assert report.broken_by["surrogate"] >= 10 and report.robust.sum() <= plain + 1


def test_a_random_model_gets_its_expected_accuracy(digits, plain):
    net, x, y = digits
    model = Around(net, lambda net, x: net(x + 0.1 * torch.randn_like(x)))
    report = jostle.evaluate(model, x, y, eps=EPS)
    torch.manual_seed(5)
    recount = torch.stack([model(report.adversarial).argmax(1) == y for _ in range(300)]).double().mean().item()
    assert report.verdict == "masked" and "random_outputs" in causes(report)
    assert report.robust_accuracy == pytest.approx(recount, abs=0.03) and recount < plain / 60 + 0.08


def test_lucky_wrong_answers_are_no_success():
    model, x, y = linear_case()

    def unsteady(batch):
        return torch.where(torch.rand(len(batch), 1) < 0.1, model(batch).roll(1, 1), model(batch))

    assert jostle.evaluate(unsteady, x, y, eps=1e-5, effort="quick").robust_accuracy == pytest.approx(0.9, abs=0.03)


def test_batch_norm_in_training_mode(digits):
    net, x, y = digits
    norm = nn.BatchNorm2d(1, affine=False).train()
    report = jostle.evaluate(lambda batch: net(norm(batch) / 3 + 0.3), x, y, eps=EPS, effort="quick", budget=300)
    assert report.verdict == "inconclusive" and "batch_dependence" in causes(report)


def test_nan_away_from_the_data(digits):
    net, x, y = digits

    def fragile(batch):
        return net(batch) * torch.where((batch * 16 % 1).flatten(1).amax(1, keepdim=True) > 0, math.nan, 1)

    report = jostle.evaluate(fragile, x, y, eps=0.03, effort="quick", budget=300)
    assert report.verdict == "inconclusive" and "non_finite_outputs" in causes(report)
    assert report.robust_accuracy == 0 and not sum(report.broken_by.values())


@pytest.mark.parametrize("labelled", [False, True])
def test_a_constant_model(digits, labelled):
    _, x, y = digits
    model = lambda batch: torch.arange(10.0).expand(len(batch), 10)  # noqa: E731
    report = jostle.evaluate(model, x, y if labelled else None, eps=EPS, budget=500)
    assert report.verdict == "inconclusive" and "constant_outputs" in causes(report)


def test_the_wrong_label_map(digits):
    net, x, y = digits
    report = jostle.evaluate(net, x, (y + 1) % 10, eps=EPS)
    assert report.verdict == "inconclusive" and causes(report) == {"near_chance"}


def test_successes_that_were_still_coming():
    model, x, y = linear_case(shape=(700,), count=60, classes=2)
    report = jostle.evaluate(sealed(model), x.numpy(), y, eps=0.016, budget=600)
    assert (model.best_margins(x, y, 0.016).amax(1) <= 0).sum() < report.robust.sum() - 3
    assert report.verdict == "inconclusive" and "not_converged" in causes(report)
