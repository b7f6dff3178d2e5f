"""Cuts anywhere in a forward pass, gradients that are only partly true, and the range where there are none."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import Around, causes, linear_case, sealed
from PIL import Image
from torch import nn

import jostle
from jostle.cli import main

EPS = 0.08
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:.*quant")


def quick(model, x, y, **keywords):
    return jostle.evaluate(model, x, y, **{"eps": EPS, "effort": "quick"} | keywords)


def layers(net, x, between=lambda hidden: hidden):
    """No module goes from the input to the scores."""
    return F.linear(between(F.linear(x.flatten(1), net[1].weight, net[1].bias).relu()), net[3].weight, net[3].bias)


def through_pil(x):
    pictures = [Image.fromarray((image[0] * 255).round().byte().numpy()) for image in x.detach()]
    return torch.stack([torch.from_numpy(np.array(picture))[None] for picture in pictures]) / 255


def row_by_row(x):
    copied = torch.zeros_like(x)
    with torch.no_grad():
        for row in range(len(x)):
            copied[row] = x[row]
    return copied


class FalseBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return gradient.flip(1)


def thermometer(x):
    return (x[..., None] > torch.linspace(0.005, 0.995, 100)).float().mean(-1)


HALF = torch.arange(64) % 2
CUTS = {
    "a trip through PIL": lambda net, x: layers(net, through_pil(x)),
    "an integer cast": lambda net, x: layers(net, (x * 255 + 0.5).long() / 255),
    "comparisons": lambda net, x: layers(net, thermometer(x)),
    "writes under no_grad": lambda net, x: layers(net, row_by_row(x)),
    "features through numpy": lambda net, x: layers(net, x, lambda h: torch.tensor(h.detach().numpy())),
    "half the features detached": lambda net, x: layers(net, x, lambda h: h * HALF + h.detach() * (1 - HALF)),
    "a false backward pass": lambda net, x: layers(net, x, FalseBackward.apply),
    "a looked-up answer": lambda net, x: torch.eye(10)[layers(net, x).argmax(1)],
}


@pytest.fixture(scope="module")
def plain(digits):
    return quick(*digits)


@pytest.mark.parametrize("name", CUTS)
def test_a_cut_is_found_wherever_it_is(digits, plain, name):
    net, x, y = digits
    report = quick(lambda batch: CUTS[name](net, batch), x, y)
    assert report.verdict == "masked" and report.robust.sum() <= plain.robust.sum() + 1
    assert report.broken_by["through"] >= 3 and report.estimated_floor == report.robust_accuracy
    assert report.queries.sum() < 5 * plain.queries.sum()


def test_a_vote_is_attacked_through_its_members():
    members, x, _ = zip(*[linear_case(shape=(150,), classes=3) for _ in range(3)])
    for number, member in enumerate(members):
        member.weight += 0.5 * torch.randn(3, 150, generator=torch.Generator().manual_seed(number + 1))

    def vote(batch):
        return sum(F.one_hot(member(batch).argmax(1), 3) for member in members) + torch.tensor([0.2, 0.1, 0])

    y = vote(x[0]).argmax(1)
    points = jostle.attack(lambda v: sum(member(v) for member in members), x[0], y, eps=0.02, method="apgd").adversarial
    report = quick(vote, x[0], y, eps=0.02)
    assert report.broken_by["through"] >= 15 and report.robust.sum() <= (vote(points).argmax(1) == y).sum()


@pytest.mark.parametrize("static", [False, True])
def test_a_quantised_module(digits, plain, static):
    net, x, y = digits
    quantization = pytest.importorskip("torch.ao.quantization")
    model = nn.Sequential(quantization.QuantStub(), *copy.deepcopy(net), quantization.DeQuantStub()).eval()
    if static:
        model.qconfig = quantization.get_default_qconfig()
        observed = quantization.prepare(model)
        observed(x)
    model = quantization.convert(observed) if static else quantization.quantize_dynamic(model)
    report = quick(model, x, y)
    assert report.broken_by["through"] >= 10 and report.robust.sum() <= plain.robust.sum() + 1
    assert report.queries.sum() < 5 * plain.queries.sum()


def test_a_member_that_torch_never_sees(digits):
    net, x, _ = digits
    weights = [layer.weight.numpy() for layer in (net[1], net[3])]

    def model(batch):
        hidden = np.maximum(batch.detach().flip(3).flatten(1).numpy() @ weights[0].T, 0)
        return net(batch) + 0.7 * torch.from_numpy(hidden @ weights[1].T)

    report = quick(model, x, None, eps=0.05, budget=800)
    assert report.verdict != "consistent" and "partial_gradient" in causes(report)
    assert report.estimated_floor < report.robust_accuracy


def test_a_surrogate_that_proves_good_ends_the_blind_search(digits, plain):
    net, x, y = digits
    other = Around(net, lambda net, x: net(x) + net(x.flip(3)))
    exact, rough = (quick(sealed(net), x.numpy(), y, surrogate=one, budget=1200) for one in (net, other))
    assert exact.robust.sum() == plain.robust.sum() and exact.estimated_floor == exact.robust_accuracy
    assert exact.queries.sum() < 2 * plain.queries.sum() < rough.queries.sum() / 2
    assert "calls_alone" in causes(rough) - causes(exact)


def test_the_range_and_a_gate_inside_it(tmp_path, capsys, monkeypatch):
    model, x, y = linear_case(shape=(3000,), count=20, classes=2)
    truth = float((model.best_margins(x, y, 0.0065).amax(1) <= 0).double().mean())
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=x, y=y)
    (tmp_path / "m.py").write_text("from helpers import Linear, sealed\nmodel = sealed(Linear((3000,), 2))\n")
    command = f"evaluate m.py:model data.npz --eps 0.0065 --budget 3000 --out run --min-robust-accuracy {truth + 0.01}"
    status, report = main(command.split()), jostle.load("run")
    assert report.estimated_floor <= truth < report.robust_accuracy and report.verdict == "consistent"
    assert status == 3 and "inside the estimated range. To settle it" in capsys.readouterr().out
    assert report.passes(report.estimated_floor) and report.gate(report.robust_accuracy + 0.01) == "failed"
    for shown in (str(report), report.html()):
        assert f"{report.estimated_floor:.1%} to {report.robust_accuracy:.1%}" in shown and "Every check" not in shown


@pytest.mark.parametrize("name", ["one_member_hidden", "inline_jpeg", "vote"])
def test_defences_as_papers_write_them(zoo, name):
    hard_defences = pytest.importorskip("hard_defences")
    model, (x, y) = hard_defences.CASES[name](), (part[:30] for part in zoo.data("cifar10"))
    report = quick(model, x, y, eps=4 / 255)
    assert report.verdict == "masked" and report.robust.sum() <= 1 + hard_defences.adaptive(model, x, y, 4 / 255).sum()
