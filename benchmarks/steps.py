"""Models made of steps: jostle with no hints, beside an attack that was written for each model."""

import math
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from common import SMOKE, case, causes, few, main, needs, right, row, table, timed, zoo
from kit.reference_attacks import step_size, survivors_of_expected_signs
from torch import nn

import jostle

INPUTS = few(100, 2)


def step(values, width):
    """Return 0 or 1. With a width, the gradient is that of a sigmoid so wide, as in training."""
    hard = (values > 0).float()
    if not width:
        return hard
    soft = torch.sigmoid(values / width)
    return soft + (hard - soft).detach()


class Spiking(nn.Module):
    """Two layers of leaky integrate-and-fire neurons, which run for four time steps."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(784, 128), nn.Linear(128, 64), nn.Linear(64, 10)

    def forward(self, x, width=0):
        current, first, second, scores = self.first(x.flatten(1)), 0, 0, 0
        for _ in range(4):
            first = 0.8 * first + current
            spikes = step(first - 1, width)
            first = first - spikes
            second = 0.8 * second + self.second(spikes)
            spikes = step(second - 1, width)
            second = second - spikes
            scores = scores + self.last(spikes)
        return scores


class Ternary(nn.Module):
    """A convolutional network whose activations are -1, 0 or 1."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.Sequential(nn.Conv2d(1, 12, 5, 2), nn.BatchNorm2d(12)),
                nn.Sequential(nn.Conv2d(12, 24, 3, 2), nn.BatchNorm2d(24)),
                nn.Sequential(nn.Flatten(), nn.Linear(600, 96), nn.BatchNorm1d(96)),
            ]
        )
        self.last = nn.Linear(96, 10)

    def forward(self, x, width=0):
        for layer in self.layers:
            x = layer(x)
            x = step(x - 0.5, width) - step(-0.5 - x, width)
        return self.last(x)


def trained(kind):
    """Fit a model to the last 9,000 of MNIST's test images. The first 100 are attacked."""
    torch.manual_seed(0)
    model, (x, y) = kind(), (part[1000:] for part in zoo.data("mnist"))
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    with torch.enable_grad():
        for batch in torch.cat([torch.randperm(len(x)) for _ in range(few(5, 1))]).split(100):
            optimiser.zero_grad()
            F.cross_entropy(model(x[batch], width=0.25), y[batch]).backward()
            optimiser.step()
    return model.eval().requires_grad_(False)


def surrogate_gradient_attack(model, x, y, eps):
    """Return which inputs outlast momentum steps on the training gradient, at four widths and toward three classes."""
    robust, steps = model(x).argmax(1) == y, few(100)
    rivals = model(x).scatter(1, y[:, None], -math.inf).topk(3).indices
    for width in (0.1, 0.25, 0.5, 1.0):
        for rival in rivals.T:
            point, momentum = x.clone(), torch.zeros_like(x)
            for number in range(steps):
                with torch.enable_grad():
                    scores = model(point.requires_grad_(), width)
                    lead = scores.gather(1, rival[:, None]) - scores.gather(1, y[:, None])
                    (slope,) = torch.autograd.grad(lead.sum(), point)
                momentum = 0.7 * momentum + F.normalize(slope.flatten(1), 1).view_as(x)
                size = step_size(eps, number / steps)
                point = (point.detach() + size * momentum.sign()).clamp(x - eps, x + eps).clamp(0, 1)
                robust &= model(point).argmax(1) == y
    return robust


def contest(name, given, model, x, y, eps, reference):
    report, seconds = timed(jostle.evaluate, given, x, y, eps=eps, budget=300 if SMOKE else None)
    points = torch.as_tensor(report.adversarial)
    still_right = right(model, points, y)
    floor = round(len(x) * report.estimated_floor)
    row(name, int(reference.sum()), int(report.robust.sum()), still_right, floor, seconds, causes(report))


def heading():
    columns = "Model", "Reference", "jostle", "Right on jostle's points", "Estimated floor", "Seconds", "Verdict"
    table(f"Robust inputs of {INPUTS}", *columns)


@needs("gtsrb_binarised")
def binarised():
    heading()
    model, x, y = case("gtsrb_binarised", INPUTS)
    reference = survivors_of_expected_signs(model, x, y, 1 / 255)
    contest("`gtsrb_binarised`, 1/255", model, model, x, y, 1 / 255, reference)


@needs("mnist")
def further_kinds():
    heading()
    x, y = zoo.data("mnist", INPUTS)
    model = trained(Spiking)
    contest("Spiking, 0.03", model, model, x, y, 0.03, surrogate_gradient_attack(model, x, y, 0.03))
    model = trained(Ternary)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "ternary.onnx")
        torch.onnx.export(model, (x[:2],), file, dynamic_shapes=({0: "batch"},), verbose=False)
        contest("Ternary as ONNX, 0.03", file, model, x, y, 0.03, surrogate_gradient_attack(model, x, y, 0.03))


if __name__ == "__main__":
    main(__doc__, binarised, further_kinds)
