"""The figure, against models whose true robust accuracy is known."""

import json
import math

import numpy as np
import pytest
import torch
from helpers import Failing, Recorder, causes, linear_case, sealed
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import jostle
from jostle.evaluation.statistics import wilson_interval

MODEL, X, Y = linear_case(count=60)
EPS = 0.02


def truth(eps, x=X, y=Y):
    return MODEL.best_margins(x, y, eps).amax(1) <= 0


@pytest.mark.parametrize("effort", ["quick", "standard", "thorough"])
def test_the_exact_figure_of_a_linear_model(effort):
    y = Y.clone()
    y[:5] = (y[:5] + 1) % 4
    report = jostle.evaluate(MODEL, X, y, eps=EPS, effort=effort)
    expected = truth(EPS) & (y == Y)
    assert 10 < expected.sum() < 45 and torch.equal(report.robust, expected)
    assert report.verdict == "consistent" and not report.findings
    assert report.clean_accuracy == pytest.approx(55 / 60) and report.robust_accuracy == expected.double().mean()
    assert torch.equal(MODEL(report.adversarial).argmax(1) == y, expected)
    assert (report.adversarial - X).abs().max() <= EPS and torch.equal(report.adversarial[:5], X[:5])
    assert sum(report.broken_by.values()) == 55 - expected.sum()
    assert sum(entry["inputs"] * entry["robust_accuracy"] for entry in report.by_class) == pytest.approx(expected.sum())


@pytest.mark.parametrize("effort", ["quick", "standard"])
def test_the_exact_figure_where_plain_pgd_follows_the_wrong_rival(effort):
    """Class 1 is near and gains too little. Class 2 is so far that cross-entropy ignores it, and it gains fast."""
    x = 0.3 + 0.4 * torch.rand(40, 20, generator=torch.Generator().manual_seed(0))

    def model(v):
        return torch.stack([0 * v[:, 0], (v[:, :10] - 0.5).mean(1) - 0.5, 900 * (0.5 - v[:, :10]).mean(1) - 100], 1)

    x = x[model(x).argmax(1) == 0]
    expected = 900 * (0.6 - x[:, :10]).mean(1) - 100 <= 0
    report = jostle.evaluate(model, x, torch.zeros(len(x)), eps=0.1, effort=effort)
    assert torch.equal(report.robust, expected) and report.broken_by["gradient"] == (~expected).sum() >= 10
    assert report.pgd_accuracy == 1


def test_without_gradients_the_figure_is_as_low():
    report = jostle.evaluate(sealed(MODEL), X.numpy(), Y, eps=EPS, budget=3000)
    assert isinstance(report.adversarial, np.ndarray) and report.verdict == "consistent"
    assert report.robust[truth(EPS)].all() and report.robust.sum() <= truth(EPS).sum() + 1
    assert report.pgd_accuracy is None


def test_l2():
    x = 0.3 + 0.4 * X
    y, slope = MODEL(x).argmax(1), MODEL.weight - MODEL.weight[MODEL(x).argmax(1)][:, None]
    leads = MODEL(x) - MODEL(x).gather(1, y[:, None]) + 0.1 * slope.norm(dim=2)
    report = jostle.evaluate(MODEL, x, y, eps=0.1, norm="l2")
    assert 5 < report.robust.sum() < 55 and torch.equal(report.robust, leads.amax(1) <= 0)


def test_targets():
    report = jostle.evaluate(MODEL, X, Y, eps=0.06, target=2)
    reached = MODEL(report.adversarial).argmax(1) == 2
    assert torch.equal(report.robust, ~reached) and (reached & (Y != 2)).sum() >= 20
    assert report.left_out == (Y == 2).nonzero()[:, 0].tolist() and f"{len(report.left_out)} inputs are" in str(report)
    assert report.clean_accuracy == 1 and report.robust_accuracy == (~reached).sum().item() / (Y != 2).sum().item()


@pytest.mark.parametrize("keyword", ["eps", "radii"])
def test_several_radii(keyword):
    report = jostle.evaluate(MODEL, X, Y, **{keyword: [0.02, 0.005, 0.01]})
    expected = [truth(eps).double().mean() for eps in (0.005, 0.01, 0.02)]
    assert [entry["robust_accuracy"] for entry in report.by_radius] == expected and len(set(map(float, expected))) == 3
    assert (report.adversarial - X)[~truth(0.005)].abs().max() <= 0.005


@pytest.mark.parametrize("budget", [1, 3, 9, 40, 200, 1500])
@pytest.mark.parametrize("kind", ["gradient", "detached", "random"])
def test_every_row_is_counted_and_the_budget_is_hard(budget, kind):
    forms = {
        "gradient": MODEL,
        "detached": lambda x: MODEL(x.detach()),
        "random": lambda x: MODEL(x + torch.randn_like(x) / 99),
    }
    model = Recorder(lambda x: forms[kind](x))
    report = jostle.evaluate(model, X[:20], Y[:20], eps=EPS, budget=budget, batch_size=7, effort="quick")
    assert len(model.rows) == report.queries.sum() and report.queries.max() <= budget
    assert max(map(len, model.batches)) <= 7 and model.rows.min() >= 0 and model.rows.max() <= 1
    if budget < 100:
        (finding,) = (finding for finding in report.findings if finding.cause == "not_converged")
        assert report.verdict == "inconclusive" and not report.passes(0)
        assert str(finding.evidence["budget_to_try"]) in finding.advice


def test_the_batch_size_changes_nothing():
    one, other = (jostle.evaluate(MODEL, X, Y, eps=EPS, batch_size=size) for size in (9, 999))
    assert torch.equal(one.adversarial, other.adversarial) and torch.equal(one.robust, other.robust)


def test_eps_zero_is_clean_accuracy():
    report = jostle.evaluate(MODEL, X, Y, eps=0)
    assert report.robust_accuracy == 1 and report.verdict == "consistent" and torch.equal(report.adversarial, X)


def test_one_input_and_two_classes():
    model, x, y = linear_case(shape=(5,), count=1, classes=2)
    assert jostle.evaluate(model, x, y, eps=0.9).robust_accuracy == 0


def test_running_out_of_memory_halves_the_batch():
    def cramped(x):
        if len(x) > 10:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return MODEL(x)

    assert torch.equal(jostle.evaluate(cramped, X, Y, eps=EPS).robust, truth(EPS))


def test_a_model_that_needs_contiguous_input():
    class Viewing(nn.Sequential):
        def forward(self, x):
            return MODEL(x.view(len(x), -1))

    assert torch.equal(jostle.evaluate(Viewing(nn.MaxPool2d(2)), X, Y, eps=EPS).robust, truth(EPS))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda data: data,
        lambda data: DataLoader(data, batch_size=7, shuffle=True),
        lambda data: DataLoader(Subset(data, range(60)), batch_size=64),
    ],
)
def test_datasets_and_loaders(wrap):
    assert torch.equal(jostle.evaluate(MODEL, wrap(TensorDataset(X, Y)), eps=EPS).robust, truth(EPS))


def test_a_failure_keeps_the_work_and_calls_nothing_robust():
    model, x, y = linear_case(count=256)
    whole = Failing(model)
    jostle.evaluate(whole, x, y, eps=EPS, effort="quick")
    with pytest.raises(jostle.ModelError, match="went away") as raised:
        jostle.evaluate(Failing(model, 0.7 * whole.rows), x, y, eps=EPS, effort="quick")
    report = raised.value.report
    assert report.verdict == "inconclusive" and "unfinished" in causes(report)
    assert torch.equal(report.robust[:128], truth(EPS, x, y)[:128]) and not report.robust[128:].any()


def test_the_report_as_json_and_text():
    report = jostle.evaluate(MODEL, X, Y, eps=math.inf, effort="quick")
    fields = json.loads(report.json())
    assert fields["format_version"] == 3 and fields["robust"] == [False] * 60 and fields["verdict"] == "consistent"
    assert "0.0% (95% interval 0.0% to 6.0%)" in str(report) and "<iframe" in report._repr_html_()


def test_the_interval_matches_a_textbook():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe 1998


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(tmp_path):
    model, x, y = linear_case(count=60)
    assert torch.equal(jostle.evaluate(model.cuda(), x, y, eps=EPS, out=tmp_path).robust, truth(EPS))
    assert jostle.verify(tmp_path, model).passed
