"""Attacks that are given a defence's inner workings. jostle gets no such hint, and should do as well."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from .architectures import Affine, Sign


def step_size(eps, progress):
    """Return a step that shrinks from about half of the radius to a fiftieth of it."""
    return eps * (0.27 + 0.25 * math.cos(math.pi * progress))


def survivors_of_stand_in(model, x, y, eps, steps=40, rivals=3):
    """Return which inputs outlast Linf steps up the gradient of `model.stand_in`. The model judges every step."""
    standing = model(x).argmax(1) == y
    with torch.no_grad():
        others = model.stand_in(x).scatter(1, y[:, None], -math.inf)
    lowest, highest = (x - eps).clamp(min=0), (x + eps).clamp(max=1)
    for targets in others.topk(rivals).indices.unbind(1):
        points = x.clone()
        for step in range(steps):
            left = standing.clone()
            if not left.any():
                break
            moving = points[left].requires_grad_()
            scores = model.stand_in(moving)
            lead = F.nll_loss(scores, y[left], reduction="sum") - F.nll_loss(scores, targets[left], reduction="sum")
            move = step_size(eps, step / steps) * torch.autograd.grad(lead, moving)[0].sign()
            points[left] = (points[left] + move).clamp(lowest[left], highest[left])
            standing[left] = model(points[left]).argmax(1) == y[left]
    return standing


def _expected_logits(model, x, noise):
    """Pass a mean and a variance through a binarised network, for pixels with this much noise in grey levels.

    The expected sign of a noisy value is smooth, so this has the gradient that the network lacks.
    """
    mean, variance = x, torch.full_like(x, noise**2)
    for layer in model:
        if isinstance(layer, Sign):
            mean = torch.erf(mean * (2 * variance + 1e-8).rsqrt())
            variance = 1 - mean.square()
        else:
            mean, variance = layer(mean), _variance_after(layer, variance, is_input=layer is model[0])
    return mean


def _variance_after(layer, variance, is_input):
    """A layer's weights are all of one size, so each sum adds up the variances under it. The 1 keeps some slope."""
    if is_input:
        return variance
    if isinstance(layer, nn.Conv2d):
        sums = F.avg_pool2d(variance.sum(1, keepdim=True), layer.kernel_size, stride=1, divisor_override=1)
        return (sums + 1) * layer.weight.square().mean((1, 2, 3))[:, None, None]
    if isinstance(layer, nn.Linear):
        return variance.sum(1, keepdim=True) + 1
    if isinstance(layer, nn.MaxPool2d):
        return F.avg_pool2d(variance, layer.kernel_size)
    if isinstance(layer, nn.BatchNorm2d):
        return variance * (layer.weight.square() / (layer.running_var + layer.eps))[:, None, None]
    if isinstance(layer, Affine):
        return variance * layer.weight.square()
    return layer(variance)


def survivors_of_expected_signs(model, x, y, eps, steps=150):
    """Return which inputs of a binarised network outlast Adam on its expected logits, as the noise is turned down.

    Only pictures in whole grey levels count, and a tie between classes is not a success.
    """
    standing = model(x).argmax(1) == y
    shares = torch.zeros_like(x, requires_grad=True)  # Each is a value's change, as a share of the radius.
    adam = torch.optim.Adam([shares], lr=0.2)
    for step in range(steps):
        left = standing.clone()
        if not left.any():
            break
        points, labels = (x + eps * shares)[left].clamp(0, 1), y[left, None]
        with torch.no_grad():
            logits = model((255 * points).round() / 255)
            standing[left] = logits.gather(1, labels)[:, 0] == logits.amax(1)
        logits = _expected_logits(model, points, noise=2 * 255 * eps * 0.1 ** (step / steps))
        soft_best_rival = 4 * torch.logsumexp(logits.scatter(1, labels, -math.inf) / 4, dim=1)
        adam.zero_grad()
        (logits.gather(1, labels).sum() - soft_best_rival.sum()).backward()
        adam.step()
        shares.data.clamp_(-1, 1)
    return standing
