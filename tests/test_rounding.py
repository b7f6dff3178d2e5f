"""A model's rounding is measured. It is neither masking nor randomness, and it undoes no stored example."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import Around, causes, sealed

import jostle
from jostle.engine.rounding import note_clean_replies
from jostle.models.oracle import ModelState
from jostle.models.replies.reader import Reading

QUICK = {"effort": "quick", "budget": 400}


@pytest.fixture(scope="module")
def case(digits):
    net, x, y = digits
    return net, x[:16], y[:16]


def in_bfloat16(net, x):
    with torch.autocast("cpu", torch.bfloat16):
        return net(x).float()


def in_float16(net, x):
    hidden = F.linear(x.flatten(1).half(), net[1].weight.half(), net[1].bias.half()).relu()
    return F.linear(hidden, net[3].weight.half(), net[3].bias.half()).float()


def with_digits(values, bits):
    """Round to so many bits, with a slope of one."""
    fractions, exponents = torch.frexp(values.detach())
    return values + (torch.ldexp((fractions * 2**bits).round() / 2**bits, exponents) - values.detach())


def in_tf32(net, x, bits=11):
    hidden = F.linear(with_digits(x.flatten(1), bits), with_digits(net[1].weight, bits), net[1].bias).relu()
    return F.linear(with_digits(hidden, bits), with_digits(net[3].weight, bits), net[3].bias)


def exact_for_one_row(net, x):
    return net(x) if len(x) == 1 else in_tf32(net, x)


def exact_for_a_few_rows(net, x):
    return net(x).bfloat16().float() if len(x) < 6 else in_bfloat16(net, x)


def holds_at_other_sizes(folder, model):
    return all(jostle.verify(folder, model, batch_size=size).passed for size in (1, 2, 5, 64))


@pytest.mark.parametrize(
    ("convert", "step"),
    [
        (lambda scores: scores, 0),
        (lambda scores: scores.bfloat16(), 2**-7),
        (lambda scores: scores.bfloat16().double(), 2**-7),
        (lambda scores: scores.half().float(), 2**-10),
        (lambda scores: (scores * 20).round().clamp(-255, 255), 0),
        (lambda scores: (scores * 4).round() / 4, 0),
        (lambda scores: scores.round(decimals=2), 0),
    ],
    ids=["float32", "bfloat16", "widened", "float16", "whole numbers", "quarters", "decimals"],
)
def test_the_format_is_read_from_the_digits(convert, step):
    raw = convert(5 * torch.randn(8, 10, generator=torch.Generator().manual_seed(0)))
    model = ModelState(Reading("logits"))
    note_clean_replies(model, raw, raw.float())
    assert model.format_step == step


LOW_PRECISION = {
    "autocast": lambda net: Around(net, in_bfloat16),
    "autocast, then a temperature": lambda net: Around(net, lambda net, x: in_bfloat16(net, x) / 1.7),
    "bfloat16 weights": lambda net: copy.deepcopy(net).bfloat16(),
    "float16": lambda net: Around(net, in_float16),
    "TF32": lambda net: Around(net, in_tf32),
}


@pytest.mark.parametrize("eps", [0.0005, 0.004])
def test_low_precision_is_not_masking(case, eps):
    net, x, y = case
    # Every format holds the digits' sixteenths exactly, so they are moved off that grid.
    x = 0.9 * x + 0.1 * torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
    plain = jostle.evaluate(net, x, y, eps=eps, **QUICK)
    for name, lowered in LOW_PRECISION.items():
        report = jostle.evaluate(lowered(net), x, y, eps=eps, **QUICK)
        assert report.verdict == "consistent" and torch.equal(report.robust, plain.robust), name
        assert report.queries.sum() <= 1.5 * plain.queries.sum(), name


def with_a_hidden_branch(net, x):
    change = x - (x * 16).round() / 16
    return in_bfloat16(net, x + 20 * change.detach().flip(2))


@pytest.mark.parametrize(
    ("defence", "cause"),
    [
        (lambda net, x: in_bfloat16(net, (x * 16).round() / 16), "zero_gradient"),
        (lambda net, x: in_bfloat16(net, x).round(), "zero_gradient"),
        (lambda net, x: in_bfloat16(net, 2 * x.detach() - x), "misleading_gradient"),
        (lambda net, x: in_bfloat16(net, x + 0.02 * torch.randn_like(x)), "random_outputs"),
        (with_a_hidden_branch, "partial_gradient"),
        (lambda net, x: net(x + 0.001 * torch.randn_like(x)), "random_outputs"),
    ],
    ids=["rounded inputs", "rounded scores", "reversed", "noise", "hidden branch", "faint noise"],
)
def test_rounding_excuses_no_masking(case, defence, cause):
    net, x, y = case
    assert cause in causes(jostle.evaluate(Around(net, defence), x, y, eps=0.05, effort="quick", budget=200))


def test_tf32_behind_arrays_is_not_random(case):
    net, x, y = case
    report = jostle.evaluate(sealed(Around(net, exact_for_one_row)), x.numpy(), y, eps=0.1, effort="quick", budget=150)
    assert not report.robust.all() and not causes(report) & {"random_outputs", "batch_dependence"}


def test_rounding_that_shows_only_away_from_the_data_is_not_random(case):
    net, x, y = case

    def model(batch):
        is_clean = (batch * 16 % 1 == 0).flatten(1).all(1, keepdim=True)
        return torch.where(is_clean, net(batch), in_tf32(net, batch, bits=9 + len(batch) % 2))

    report = jostle.evaluate(model, x, y, eps=0.1, **QUICK)
    assert not report.robust.all() and "random_outputs" not in causes(report)


@pytest.mark.parametrize("kernels", [exact_for_one_row, exact_for_a_few_rows])
def test_nearest_examples_hold_at_any_batch_size(case, kernels, tmp_path):
    net, x, y = case
    model = Around(net, kernels)
    report = jostle.evaluate(model, x, y, out=tmp_path, **QUICK)
    assert holds_at_other_sizes(tmp_path, model) and report.verdict == "consistent"
    assert report.median_distance < 1.1 * jostle.evaluate(net, x, y, **QUICK).median_distance


def test_nearest_examples_of_labels_hold_alone(case):
    net, x, y = case

    def labels(batch):
        return (net(batch) if len(batch) == 1 else in_tf32(net, batch, bits=8)).argmax(1)

    result = jostle.attack(labels, x[:8], y[:8], method="labels", budget=250)
    alone = torch.cat([labels(one[None]) for one in result.adversarial])
    assert result.success.all() and (alone != y[:8]).all() and (labels(result.adversarial) != y[:8]).all()


def test_a_success_at_a_radius_must_hold_alone_too():
    """The first four inputs get over the boundary only by what a batch adds to their margin."""
    x = torch.tensor([0.4999] * 4 + [0.6] * 4)[:, None].double() - 0.1

    def model(batch):
        margin = batch - 0.5 + 2e-4 * (len(batch) > 1)
        return torch.cat([torch.ones_like(margin), 1 + margin], 1)

    result = jostle.attack(model, x, 0, eps=0.1, method="pgd", budget=100)
    assert result.success[4:].all() and not result.success[:4].any()


def test_a_network_under_autocast_gets_no_proof(case):
    net, x, y = case
    assert jostle.evaluate(net, x[:4], y[:4], eps=0.001, prove=True, **QUICK).proved.any()
    with torch.autocast("cpu", torch.bfloat16):
        assert not jostle.evaluate(net, x[:4], y[:4], eps=0.001, prove=True, **QUICK).proved.any()


def test_a_network_of_plateaus_costs_little_more_in_bfloat16(zoo):
    net, (x, y) = zoo.load("mnist_fc4"), (part[:16] for part in zoo.data("mnist"))

    def narrow(batch):
        with torch.autocast("cpu", torch.bfloat16):
            return net(batch).float()

    plain, rounded = (jostle.evaluate(model, x, y, eps=0.05, effort="quick") for model in (net, narrow))
    assert rounded.verdict == "consistent" and rounded.queries.sum() < 1.5 * plain.queries.sum()
