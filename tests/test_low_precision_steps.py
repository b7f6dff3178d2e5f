"""Models of steps are attacked as hard in bfloat16 as in float32, and noisy copies may have an axis of their own."""

import pytest
import torch
import torch.nn.functional as F
from helpers import causes, linear_case
from torch import nn

import jostle


class Stepped(nn.Module):
    def __init__(self, step):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(2)
            self.hidden, self.head, self.step = nn.Linear(48, 512), nn.Linear(512, 3), step
        self.eval()

    def forward(self, x):
        return self.head(self.step(self.hidden(x - 0.5)))


def straight_through(values):
    clipped = values.clamp(-1, 1)
    return clipped + (values.sign() - clipped).detach()


def by_comparison(values):
    return torch.where(values > 0, 1.0, -1.0).to(values.dtype)


@pytest.fixture(scope="module")
def x():
    return torch.rand(10, 48, generator=torch.Generator().manual_seed(0)).bfloat16().float()


def evaluated(model, x):
    return jostle.evaluate(model, x, eps=0.004, effort="quick", budget=200)


def test_steps_are_smoothed_in_bfloat16(x):
    plain, low = evaluated(Stepped(torch.sign), x), evaluated(Stepped(torch.sign).bfloat16(), x)
    assert low.broken_by["through"] >= plain.broken_by["through"] - 1 >= 2


def test_steps_are_smoothed_under_autocast(x):
    model = Stepped(by_comparison)
    plain = evaluated(model, x)
    with torch.autocast("cpu", torch.bfloat16):
        low = evaluated(model, x)
    assert low.broken_by["through"] >= plain.broken_by["through"] - 1 >= 2


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("scripted", [False, True])
def test_rounding_does_not_excuse_a_straight_through_gradient(x, scripted):
    model = Stepped(straight_through)
    report = evaluated((torch.jit.trace(model, x) if scripted else model).bfloat16(), x)
    assert "calls_alone" in causes(report) and report.estimated_floor is not None


@pytest.mark.parametrize("axis", [0, 1])
def test_noisy_copies_on_an_axis_of_their_own_are_attacked_through_their_scores(axis):
    model, x, y = linear_case(shape=(300,), count=5, classes=3)

    def voted(batch):
        copies = torch.stack([batch] * 4, axis)
        scores = F.linear(copies + 0.01 * torch.randn_like(copies) - 0.5, model.weight.to(batch))
        return F.one_hot(scores.argmax(2), 3).float().mean(axis)

    report = jostle.evaluate(voted, x, y, eps=0.1, effort="quick")
    assert report.broken_by["through"] == 5 and report.robust_accuracy == 0
