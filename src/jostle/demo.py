"""A small digits classifier behind a defence that only breaks gradients."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

EPS = 0.15
_TEST_INPUTS, _TRAINING_INPUTS = 200, 1600
_SIDE = 8
_PEN, _TREMOR, _SLANT, _SHIFT = 0.95, 0.38, 0.2, 0.3  # All but the slant are in pixels.

# Each digit is one stroke through these points, as column and row on a grid of 10 by 10.
_STROKES = (
    "40 12 16 49 86 82 40",
    "32 50 55 59",
    "12 40 72 55 19 89",
    "11 50 72 44 76 59 18",
    "40 15 85 62 69",
    "80 20 24 64 77 59 18",
    "60 23 17 49 87 65 16",
    "10 80 54 39",
    "40 22 77 49 17 72 40",
    "73 34 12 40 72 76 39",
)


class Posterised(nn.Module):
    """Rounds each pixel to 16ths. The digits are drawn that way, so accuracy is kept, but the gradient is zero."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.net((x * 16).round() / 16)
        return scores


def defended_classifier() -> tuple[Posterised, Tensor, Tensor]:
    """The model, and images and labels that it was not trained on."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        y = torch.randint(10, (_TEST_INPUTS + _TRAINING_INPUTS,))
        x = torch.empty(len(y), 1, _SIDE, _SIDE)
        for digit in range(10):
            x[y == digit] = _drawn(digit, int((y == digit).sum()))
        net = nn.Sequential(nn.Flatten(), nn.Linear(_SIDE**2, 64), nn.ReLU(), nn.Linear(64, 10))
    optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
    with torch.enable_grad():
        for _ in range(300):
            optimiser.zero_grad()
            torch.autograd.backward(F.cross_entropy(net(x[_TEST_INPUTS:]), y[_TEST_INPUTS:]))
            optimiser.step()
    return Posterised(net).eval(), x[:_TEST_INPUTS], y[:_TEST_INPUTS]


def _drawn(digit: int, count: int) -> Tensor:
    """Draw the strokes as if by an unsteady hand."""
    grid = torch.tensor([[float(place) for place in point] for point in _STROKES[digit].split()])
    points = (grid - 4.5) * torch.tensor([0.55, 0.72]) + _TREMOR * torch.randn(count, len(grid), 2)
    points[..., 0] += _SLANT * torch.randn(count, 1) * points[..., 1]
    points += _SHIFT * torch.randn(count, 1, 2) + (_SIDE - 1) / 2
    path = F.interpolate(points.mT, 64, mode="linear", align_corners=True).mT
    pixels = torch.cartesian_prod(*[torch.arange(float(_SIDE))] * 2).flip(1)
    gaps = torch.cdist(pixels.expand(count, -1, -1), path).amin(2)
    ink = (1.3 * (1 - gaps / _PEN) + 0.15).clamp(0, 1)
    return (ink * 16).round().view(count, 1, _SIDE, _SIDE) / 16
