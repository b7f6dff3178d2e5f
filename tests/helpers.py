"""Models whose weak points are known exactly, and a record of what a model was asked."""

import math

import torch
from torch import nn


class Linear(nn.Module):
    def __init__(self, shape, classes=4, seed=0):
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.register_buffer("weight", torch.randn(classes, math.prod(shape), generator=generator).double())

    def forward(self, x):
        # Summed row by row, so that the reply does not depend on the batch even in its last bit.
        return ((x.double().reshape(len(x), 1, -1) - 0.5) * self.weight).sum(2)

    def best_margins(self, x, y, eps):
        """(inputs, classes): the most that each class can lead the label by, within an Linf ball cut to [0, 1]."""
        flat = x.double().flatten(1)[:, None]
        slope = self.weight - self.weight[y][:, None]
        corner = (flat + eps * slope.sign()).clamp(0, 1)
        return ((corner - 0.5) * slope).sum(2).scatter(1, y[:, None], -math.inf)


def linear_case(shape=(3, 6, 6), count=40, classes=4):
    model = Linear(shape, classes)
    x = torch.rand(count, *shape, generator=torch.Generator().manual_seed(1))
    return model, x, model(x).argmax(1)


class Recorder(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.batches = model, []

    def forward(self, x):
        self.batches.append(x.detach().clone())
        return self.model(x)

    @property
    def rows(self):
        return torch.cat(self.batches)


def accuracy(model, x, y):
    return (model(x).argmax(1) == y).float().mean().item()


def causes(report):
    return {finding.cause for finding in report.findings}


def sealed(model):
    """Arrays in and arrays out, with nothing to look inside."""
    return lambda rows: model(torch.from_numpy(rows)).numpy()


class Around(nn.Module):
    """A defence: a function of the network and a batch."""

    def __init__(self, net, defence):
        super().__init__()
        self.net, self.defence = net, defence

    def forward(self, x):
        return self.defence(self.net, x)


class Failing:
    """Raises once it has answered so many rows."""

    def __init__(self, model, rows=math.inf, error=RuntimeError):
        self.model, self.left, self.error, self.rows = model, rows, error, 0

    def __call__(self, x):
        if self.rows + len(x) > self.left:
            raise self.error("the model went away")
        self.rows += len(x)
        return self.model(x)
