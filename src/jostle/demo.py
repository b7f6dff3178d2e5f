"""A small digits classifier behind a defence that only breaks gradients."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor, nn

EPS = 0.15
_TEST_INPUTS = 200


class Posterised(nn.Module):
    """Rounds each pixel to 16ths. The digits are stored that way, so accuracy is kept, but the gradient is zero."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net((x * 16).round() / 16)


def defended_classifier() -> tuple[nn.Module, Tensor, Tensor]:
    """The model, and images and labels that it was not trained on."""
    digits = load_digits()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        order = torch.randperm(len(digits.target))
        x, y = torch.tensor(digits.images / 16).float()[order, None], torch.tensor(digits.target).long()[order]
        net = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(300):
        optimiser.zero_grad()
        F.cross_entropy(net(x[_TEST_INPUTS:]), y[_TEST_INPUTS:]).backward()
        optimiser.step()
    return Posterised(net).eval(), x[:_TEST_INPUTS], y[:_TEST_INPUTS]
