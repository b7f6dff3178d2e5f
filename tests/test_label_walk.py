"""A walk by labels that has settled on a far class looks for a nearer one."""

from importlib import import_module

import torch

import jostle

WALK = import_module("jostle.attacks.labels.walk")  # The package's own `walk` is the function.
EPS, PICTURE = 0.02, torch.full((1, 16, 16), 0.3)
PICTURE[0, 0, :2] = torch.tensor([0.0, 1.0])  # With this range, one of the first rays makes it brighter.


def two_rivals(x):
    """Class 1 is easy to find, and never within eps. Class 2 is within eps, along a direction that few rays take."""
    change = (x - PICTURE).flatten(1) / EPS
    brightness = change.mean(1)
    left, right = change.view(-1, 16, 2, 8).mean((1, 3)).unbind(1)
    contrast = (left - right).abs() / 2 - brightness.relu()
    return torch.stack([torch.zeros_like(left), brightness - 2.1, 10 * (contrast - 0.8)], 1).argmax(1)


def test_a_challenger_finds_the_nearer_class(monkeypatch):
    x = PICTURE.repeat(12, 1, 1, 1)

    def broken():
        return int(jostle.attack(two_rivals, x, eps=EPS, method="labels", budget=3100).success.sum())

    monkeypatch.setattr(WALK, "_try_a_peer", lambda *_: iter(()))
    with_challengers = broken()
    monkeypatch.setattr(WALK, "_CHALLENGERS", ())
    assert with_challengers >= broken() + 3
