"""Passes are saved only where that is safe, which is checked on models whose true figure is known."""

import logging
import subprocess
import sys

import pytest
import torch
from conftest import USUAL_SIZES
from helpers import Linear, linear_case
from torch import nn

import jostle
from jostle import sizes

MODEL, X, Y = linear_case(count=120, classes=10)
EPS = 0.004


def test_far_inputs_of_a_linear_model_cost_little_and_the_figure_is_exact():
    report, best = jostle.evaluate(MODEL, X, Y, eps=EPS), MODEL.best_margins(X, Y, EPS).amax(1)
    assert torch.equal(report.robust, best <= 0) and 40 < report.robust.sum() < 110
    assert report.queries[best < -3].median() < 25 < report.queries[(best > -0.3) & report.robust].median()


class Trapdoors(nn.Module):
    """A unit that is off at every input turns the answer, if an attack can find the way to switch it on."""

    def __init__(self):
        super().__init__()
        self.net, self.key = Linear((3, 6, 6), 2), torch.tensor([1.0, -1.0]).repeat(54)

    def forward(self, x):
        door = torch.relu((x.flatten(1) - 0.5) @ self.key[:, None] / 108 - 0.07)
        return self.net(x) / 1000 + torch.cat([torch.ones_like(door), 400 * door], 1)


def test_no_input_is_set_aside_on_a_model_with_plateaus():
    x = 0.5 + 0.02 * (torch.rand(60, 3, 6, 6, generator=torch.Generator().manual_seed(0)) - 0.5)
    report = jostle.evaluate(Trapdoors(), x, torch.zeros(60, dtype=torch.long), eps=0.1, budget=150)
    assert report.pgd_accuracy == 1 and report.robust_accuracy == 0


def test_a_far_rival_that_gains_fast_is_found_for_every_input():
    x = 0.45 + 0.1 * torch.rand(80, 20, generator=torch.Generator().manual_seed(0))

    def model(v):
        return torch.stack([0 * v[:, 0], (v[:, :10] - 0.5).mean(1) - 0.5, 900 * (0.5 - v[:, :10]).mean(1) - 85], 1)

    expected = 900 * (0.6 - x[:, :10]).mean(1) - 85 <= 0
    report = jostle.evaluate(model, x, torch.zeros(80), eps=0.1)
    assert torch.equal(report.robust, expected) and 10 < expected.sum() < 70


def test_the_audit_stops_early_only_where_it_falls_behind_the_gradient(caplog):
    def queries_for_each_audited_input(model, x, y):
        caplog.clear()
        with caplog.at_level(logging.INFO, "jostle"):
            jostle.evaluate(model, x, y, eps=0.001)
        words = next(line for line in caplog.messages if "scores audit" in line).replace(",", "").split()
        return int(words[words.index("queries") - 1]) / int(words[words.index("inputs") - 1])

    assert queries_for_each_audited_input(*linear_case(shape=(3, 32, 32))) < 30
    assert queries_for_each_audited_input(*linear_case(shape=(4,))) > 60


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_with_no_eps_a_linear_model_is_not_explored(norm):
    x, y = X[:20], Y[:20]
    report = jostle.evaluate(MODEL, x, y, norm=norm)
    assert torch.allclose(report.distance, MODEL.distances(x, y, norm), rtol=0.02, atol=1e-4)
    assert report.queries.float().mean() < 260


def test_only_a_module_gets_the_larger_shards(monkeypatch):
    monkeypatch.setattr(sizes, "_CPU", USUAL_SIZES)
    starts = [sizes.shard_starts(model, 500, 100, torch.device("cpu")) for model in (MODEL, MODEL.forward)]
    assert starts == [[0, 250, 500], [0, 125, 250, 375, 500]]


def test_a_first_run_imports_nothing_heavy_that_it_does_not_use():
    program = """import sys, torch, jostle
model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3)), torch.rand(20, 8)
jostle.evaluate(model, x, eps=0.01)
print(*sorted({"torch._dynamo", "sympy", "pandas", "scipy", "sklearn"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
