"""Models made of steps, noisy copies folded into the batch, and what it takes for a borrowed gradient to be trusted."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import causes, linear_case, sealed

import jostle
from jostle.models.tracing.smoothing import smooth_replay
from jostle.models.tracing.tape import Tape

VALUES = 300


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        return values.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient


def filled(values):
    signs = values.clone()
    signs[values >= 0] = 1
    signs[values < 0] = -1
    return signs


def assigned_to_data(values):
    values = values * 1
    values.data = values.data.sign()
    return values


def written_to_data(values):
    values = values * 1
    values.data.sign_()
    return values


SIGNS = {
    "assigned to data": assigned_to_data,
    "written to data": written_to_data,
    "sign": torch.sign,
    "sign of a sign": lambda values: (values.sign() + 0.1).sign(),
    "comparison": lambda values: 2 * (values > 0).float() - 1,
    "where": lambda values: torch.where(~(values < 0), 1.0, -1.0),
    "filled": filled,
    "steep tanh": lambda values: torch.tanh(1e5 * values),
    "steep clamp": lambda values: (1e5 * values).clamp(-1, 1),
    "rounded": lambda values: 2 * values.sigmoid().round() - 1,
    "numpy": lambda values: torch.from_numpy(np.sign(values.detach().numpy())),
    "straight through": StraightThrough.apply,
}


@pytest.mark.parametrize("name", SIGNS)
def test_a_smooth_step_is_the_mean_of_the_true_one_under_noise(name):
    x = torch.linspace(-1, 1, 4000)[None]
    tape = Tape(x)
    with torch.no_grad(), tape.recording():
        output = SIGNS[name](x)
    (smooth,) = smooth_replay(tape.nodes, x, [tape.node_of(output)], torch.tensor(0.2))
    tolerance = 0.3 if name == "filled" else 0.04  # Its two comparisons are smoothed as if they were independent.
    torch.testing.assert_close(smooth, torch.erf(x / 0.2 / 2**0.5), atol=tolerance, rtol=0)


def threshold_units(sign):
    """Return a model whose units each cut the mean of three values, its inputs, and which of those are robust.

    No two units share a value, so the worst case is known: every unit that can turn against the label does.
    """
    generator = torch.Generator().manual_seed(0)
    x = 0.5 + 0.08 * torch.randn(24, VALUES, generator=generator)
    votes = torch.randn(VALUES // 3, generator=generator)

    def lead(means):
        return sign(means - 0.5) @ votes

    def model(batch):
        return lead(batch.view(len(batch), -1, 3).mean(2))[:, None] * torch.tensor([-1.0, 1.0])

    y = model(x).argmax(1)
    toward = (1 - 2 * y[:, None]) * votes.sign()
    return model, x, y, lambda eps: model(x + eps * toward.repeat_interleave(3, 1)).argmax(1) == y


@pytest.mark.parametrize("name", ["sign", "straight through"])
def test_an_unproven_gradient_gets_the_budget_and_a_range(name):
    model, x, y, robust_at = threshold_units(SIGNS[name])
    report = jostle.evaluate(model, x, y, eps=0.005, effort="quick", budget=900)
    assert report.robust.tolist() == robust_at(0.005).tolist() and 0 < report.robust_accuracy < 1
    assert report.estimated_floor < report.robust_accuracy and "calls_alone" in causes(report)
    assert report.queries[report.robust].min() > 600
    assert "quote this figure" not in str(report)


def test_a_surrogate_is_not_trusted_because_it_finds_nothing():
    model, x, y = linear_case(shape=(VALUES,), count=16, classes=2)
    unrelated = torch.randn(VALUES, 2, generator=torch.Generator().manual_seed(5))

    def labels(rows):
        return sealed(model)(rows).argmax(1)

    settings = {"eps": 1e-5, "effort": "quick", "budget": 400}
    useless = jostle.evaluate(labels, x.numpy(), y, surrogate=lambda rows: rows @ unrelated, **settings)
    faithful = jostle.evaluate(labels, x.numpy(), y, surrogate=model, **settings | {"eps": 0.005})
    assert useless.robust.all() and "calls_alone" in causes(useless)
    assert faithful.robust.any() and "calls_alone" not in causes(faithful)


def test_a_gradient_that_misses_a_branch_is_not_trusted_for_its_wins():
    model, x, _ = linear_case(shape=(VALUES,), count=24, classes=2)
    weights = model.weight.flip(1).numpy()

    def both(rows):
        return model(rows.detach()) + 2 * torch.from_numpy((rows.detach().numpy() - 0.5) @ weights.T)

    report = jostle.evaluate(both, x, eps=0.03, effort="quick", budget=300)
    assert report.broken_by["through"] >= 3 and report.estimated_floor < report.robust_accuracy


def by_input(votes, batch):
    return votes(batch.repeat_interleave(4, 0)).view(len(batch), 4, -1).mean(1)


def by_copy(votes, batch):
    return votes(batch.repeat(4, 1)).view(4, len(batch), -1).mean(0)


def one_at_a_time(votes, batch):
    return torch.stack([votes(row.repeat(4, 1)).mean(0) for row in batch])


@pytest.mark.parametrize("fold", [by_input, by_copy, one_at_a_time])
def test_noisy_copies_are_attacked_through_their_scores(fold):
    model, x, y = linear_case(shape=(VALUES,), count=5, classes=3)
    eps = 0.1
    assert (model.best_margins(x, y, eps / 2).amax(1) > 0).all()

    def votes(copies):
        return F.one_hot(model(copies + 0.01 * torch.randn_like(copies)).argmax(1), 3).float()

    report = jostle.evaluate(lambda batch: fold(votes, batch), x, y, eps=eps, effort="quick")
    assert report.broken_by["through"] == 5 and report.robust_accuracy == 0


def test_a_binarised_network_is_at_most_as_robust_as_its_reference_finds(zoo):
    modern, reference = pytest.importorskip("modern"), pytest.importorskip("binarised_reference")
    model, (x, y) = modern.load("gtsrb_binarised"), (part[:8] for part in modern.data("gtsrb"))
    left = (model(reference.attack(model, x, y, 1 / 255)).argmax(1) == y).sum()
    assert jostle.evaluate(model, x, y, eps=1 / 255, effort="quick", budget=500).robust.sum() <= left < 8
