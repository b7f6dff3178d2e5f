"""The path of a GPU, on a stand-in for one."""

import pandas as pd
import pytest
import torch
from helpers import Around
from stand_in_device import DEVICE, stand_in
from torch import nn

import jostle
from jostle.attacks import METHODS
from jostle.spaces import NORMS

SHAPE, EPS = (3, 8, 8), {"linf": 0.1, "l2": 1.0, "l1": 10.0, "l0": 8}
X = torch.rand(6, *SHAPE, generator=torch.Generator().manual_seed(1))


class Network(nn.Module):
    def __init__(self, device):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("first", torch.randn(X[0].numel(), 32, generator=generator).to(device))
        self.register_buffer("second", torch.randn(32, 10, generator=generator).to(device))

    def forward(self, x):
        return ((x.flatten(1) - 0.5) @ self.first).relu() @ self.second / 20


ON_THE_HOST = Network("cpu")
Y = ON_THE_HOST(X).argmax(1)


def test_the_stand_in_refuses_and_counts_what_a_gpu_would():
    with stand_in() as device:
        values = torch.arange(4.0, device=DEVICE)
        for mixed in (lambda: values + torch.ones(4), lambda: torch.ones(4)[values.long()], values.numpy):
            with pytest.raises((RuntimeError, TypeError), match="device"):
                mixed()
        assert not device.reads.total() and not device.doubles.total()
        assert values[values > 1].double().tolist() == [2, 3] and values.sum() == 6
        assert device.reads.total() == 3 and device.doubles.total() == 2


@pytest.mark.parametrize(("method", "norm"), [(m, n) for m in METHODS for n in NORMS if METHODS[m].works_in(n)])
def test_every_attack(method, norm):
    budget = {"labels": 150, "spsa": 200}.get(method, 60)
    with stand_in():
        result = jostle.attack(Network(DEVICE), X, Y, eps=EPS[norm], norm=norm, method=method, budget=budget)
    assert result.success.any() and torch.equal(result.success, ON_THE_HOST(result.adversarial).argmax(1) != Y)


@pytest.mark.parametrize(
    "keywords",
    [{"eps": None}, {"target": (Y + 1) % 10, "eps": 0.3}, {"levels": 256}, {"surrogate": "a copy"}, {"top_k": 2}],
    ids=lambda keywords: next(iter(keywords)),
)
def test_the_default_attack_with_each_option(keywords):
    x = (X * 255).round() / 255
    with stand_in():
        keywords = keywords | ({"surrogate": Network(DEVICE)} if "surrogate" in keywords else {})
        result = jostle.attack(Network(DEVICE), x.to(DEVICE), Y, **{"eps": 0.1} | keywords, budget=40)
        assert result.adversarial.device == DEVICE and result.success.any()


@pytest.mark.parametrize(
    ("defence", "eps"),
    [
        (lambda net, x: net(x), 0.01),
        (lambda net, x: net(x), None),
        (lambda net, x: net((x * 64).round() / 64), 0.01),
        (lambda net, x: net(x + 0.002 * torch.randn_like(x)), 0.01),
        (lambda net, x: net(x).argmax(1), 0.01),
    ],
    ids=["plain", "no eps", "rounded", "random", "labels"],
)
def test_evaluate(defence, eps, tmp_path):
    with stand_in():
        report = jostle.evaluate(
            Around(Network(DEVICE), defence), X, Y, eps=eps, effort="quick", budget=200, out=tmp_path
        )
    expected = jostle.evaluate(Around(ON_THE_HOST, defence), X, Y, eps=eps, effort="quick", budget=200)
    assert torch.equal(report.robust, expected.robust) and not report.robust.all()
    assert torch.equal(jostle.load(tmp_path).robust, report.robust)


def test_a_table_s_network():
    frame = pd.DataFrame(X.flatten(1).numpy()).add_prefix("c")
    with stand_in():
        report = jostle.evaluate(Network(DEVICE), frame, Y, eps=0.1, effort="quick", budget=200)
    assert not report.robust.any()


def test_what_a_step_of_the_default_attack_costs():
    def counts(budget):
        with stand_in() as device:
            assert not jostle.attack(Network(DEVICE), X, Y, eps=1e-5, budget=budget).success.any()
        return torch.tensor([device.operations.total(), device.reads.total(), device.doubles.total()])

    operations, reads, doubles = (counts(120) - counts(20)) / 100
    assert 50 < operations <= 250 and reads <= 2 and doubles == 0


@pytest.mark.parametrize("threat", [{"patch": 3}, "patch"])
def test_patches(threat):
    mask = torch.arange(8) > 1
    with stand_in():
        report = jostle.evaluate(Network(DEVICE), X, Y, threat=threat, mask=mask, effort="quick")
        result = jostle.attack(Network(DEVICE), X, Y, threat=threat, mask=mask, budget=60)
    assert not report.robust.all() and torch.equal(~report.robust, ON_THE_HOST(report.adversarial).argmax(1) != Y)
    assert result.success.any() and torch.equal(result.success, ON_THE_HOST(result.adversarial).argmax(1) != Y)
