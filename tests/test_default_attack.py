"""What the default attack is for: few queries, on any kind of data, with or without scores."""

import pytest
import torch
from helpers import Linear, Recorder, linear_case

import jostle
from jostle.attacks.scores import memory


def cost(result, budget):
    return torch.where(result.success, result.queries, budget).float().mean()


@pytest.mark.parametrize("shape", [(3, 16, 16), (12, 20, 3), (1, 15, 9), (60,), (1, 600)])
def test_needs_fewer_queries_than_square_and_spsa(shape):
    model, x, y = linear_case(shape, count=24)
    eps = 1.2 / x[0].numel() ** 0.5 / 2
    keep = model.best_margins(x, y, 0.7 * eps).amax(1) > 0
    auto, square, spsa = (
        cost(jostle.attack(model, x[keep], y[keep], eps=eps, method=method, budget=600), 600)
        for method in ("auto", "square", "spsa")
    )
    assert keep.sum() >= 8 and auto < square and auto < spsa / 2


@pytest.mark.parametrize(
    "blunt",
    [lambda z: (z.softmax(1) * 100).round() / 100, lambda z: z.round(), lambda z: z.argmax(1)],
    ids=["two decimals", "whole logits", "labels"],
)
def test_plateaus(digits, blunt):
    net, x, y = digits
    easy = jostle.attack(net, x, y, eps=0.1, method="apgd").success
    result = jostle.attack(lambda batch: blunt(net(batch)), x[easy], y[easy], eps=0.15, budget=2000)
    assert easy.sum() >= 20 and result.success.float().mean() >= 0.9


def test_a_surrogate_saves_queries_and_a_useless_one_costs_none():
    model, x, y = linear_case((3, 12, 12), count=40)
    keep = model.best_margins(x, y, 0.02).amax(1) > 0
    alone, guided, misled = (
        cost(jostle.attack(model, x[keep], y[keep], eps=0.03, budget=600, surrogate=surrogate), 600)
        for surrogate in (None, [model], Linear((3, 12, 12), seed=9))
    )
    assert guided < alone / 4 and misled <= 1.3 * alone


def test_the_model_as_its_own_surrogate_leaves_little_to_ask(digits):
    net, x, y = digits
    easy = jostle.attack(net, x, y, eps=0.1, method="apgd").success & (net(x).argmax(1) == y)
    assert easy.sum() >= 20 and cost(jostle.attack(net, x[easy], y[easy], eps=0.1, budget=300, surrogate=net), 300) < 8


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_one_sweep_of_the_basis_reaches_a_linear_model_s_optimum(norm):
    model, x, y = linear_case((3, 12, 12), count=12, classes=2)
    x = 0.25 + x / 2
    y = model(x).argmax(1)
    eps = (1.03 * model.distances(x, y, norm)).float().view(-1, 1, 1, 1)
    swept, unswept = (
        jostle.attack(model, x, y, eps=eps, norm=norm, budget=650, method=method).success.sum()
        for method in ("auto", memory.method(settings=memory.SearchSettings(sweep=False)))
    )
    assert swept == 12 and unswept <= 6


@pytest.mark.parametrize(
    ("response", "sweeps"),
    [(lambda change: change, True), (lambda change: change**5, False), (lambda change: (4 * change).round() / 4, True)],
    ids=["straight", "bent", "rounded"],
)
def test_only_a_nearly_linear_model_is_swept(response, sweeps):
    linear, x, eps = Linear((3, 12, 12), classes=2), torch.full((1, 3, 12, 12), 0.5), 0.01
    model = Recorder(lambda rows: linear(0.5 + eps * response((rows - 0.5) / eps)) + torch.tensor([100, 0]))
    jostle.attack(model, x, torch.tensor([0]), eps=eps, budget=400)
    in_blocks = sum(len(batch) for batch in model.batches if len(batch) > 2)
    assert in_blocks > 200 if sweeps else in_blocks == 0


def test_a_surrogate_with_other_classes_is_refused():
    model, x, y = linear_case()
    with pytest.raises(jostle.InputError, match="same classes"):
        jostle.attack(model, x, y, eps=0.01, surrogate=Linear((3, 6, 6), classes=7))


def test_the_curve_counts_successes_by_their_queries():
    model, x, y = linear_case()
    result = jostle.attack(model, x, y, eps=0.02, budget=200)
    queries, shares = result.curve
    assert len(queries) > 3
    assert shares.tolist() == pytest.approx([int((result.success & (result.queries <= q)).sum()) / 40 for q in queries])
