"""The networks that the published weights belong to. Each takes pictures in [0, 1], and returns logits.

A network registers its weights in the order in which it uses them, because that is how they are matched with a file's.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn


class Standardise(nn.Module):
    def __init__(self, mean, std):
        super().__init__()
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.as_tensor(values).reshape(1, -1, 1, 1), persistent=False)

    def forward(self, x):
        return (x - self.mean) / self.std


def _dense(*widths, activation=nn.ReLU):
    layers = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers += nn.Linear(inputs, outputs), activation()
    return layers[:-1]


def perceptron(hidden_layers):
    return nn.Sequential(*_dense(784, *[256] * hidden_layers, 10))


def lenet5():
    first = nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *second, *_dense(3136, 200, 10))


def small_cnn(dense_activation):
    """This is the MNIST network of the TRADES paper."""
    first = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *second, *_dense(1024, 200, 200, 10, activation=dense_activation))


def cnn_a(statistics=None, activation=nn.ReLU, padding=1):
    """Verifiers are compared on this network. It is for CIFAR-10 if it has statistics to standardise by, else MNIST."""
    layers, channels, side = ([Standardise(*statistics)], 3, 32) if statistics else ([], 1, 28)
    for inputs, outputs in pairwise((channels, 16, 32)):
        layers += nn.Conv2d(inputs, outputs, 4, stride=2, padding=padding), activation()
        side = side // 2 + padding - 1
    return nn.Sequential(*layers, *_dense(32 * side**2, 100, 10, activation=activation))


class GroupSort(nn.Module):
    """Sorts the channels two at a time, with the smaller value first."""

    def forward(self, x):
        even, odd = x[:, ::2], x[:, 1::2]
        return torch.stack((even.minimum(odd), even.maximum(odd)), dim=2).flatten(1, 2)


class ResidualBlock(nn.Module):
    def __init__(self, convolution, inputs, outputs, stride, shortcut=None):
        """`convolution` makes the layers of one convolution. Without a `shortcut`, one of 1x1 changes the size."""
        super().__init__()
        first, second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3, 1)
        self.branch = nn.Sequential(*first, nn.ReLU(), *second)
        if stride == 1:
            self.shortcut = nn.Identity()
        else:
            self.shortcut = shortcut or nn.Sequential(*convolution(inputs, outputs, 1, stride))

    def forward(self, x):
        return torch.relu(self.branch(x) + self.shortcut(x))


class PaddedShortcut(nn.Module):
    """Halves the picture by skipping pixels, and doubles the channels by adding zeros. It has no weights."""

    def __init__(self, channels):
        super().__init__()
        self.padding = (0, 0, 0, 0, channels // 2, channels // 2)

    def forward(self, x):
        return F.pad(x[:, :, ::2, ::2], self.padding)


def _convolution(inputs, outputs, size, stride, bias=True):
    return [nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=bias)]


def verifiable_resnet(statistics, stages):
    """These are ResNet-2B and ResNet-4B. Each stage is two blocks, and there is no batch normalisation."""
    widths = (8, 16) if stages == 1 else (16, 32, 32)
    layers = [Standardise(*statistics), *_convolution(3, widths[0], 3, 2), nn.ReLU()]
    for inputs, outputs in pairwise(widths):
        layers += ResidualBlock(_convolution, inputs, outputs, 2), ResidualBlock(_convolution, outputs, outputs, 1)
    side = 16 // 2**stages
    return nn.Sequential(*layers, *_dense(widths[-1] * side**2, 100, 10))


def resnet(depth, statistics=None, bias=False, shortcut=None):
    """This is He et al.'s network for CIFAR-10. `shortcut` makes a block's shortcut from its number of channels."""

    def normalised(inputs, outputs, size, stride):
        return [*_convolution(inputs, outputs, size, stride, bias), nn.BatchNorm2d(outputs)]

    layers = [Standardise(*statistics)] if statistics else []
    layers += *normalised(3, 16, 3, 1), nn.ReLU()
    widths = [width for width in (16, 32, 64) for _ in range(depth // 6)]
    for inputs, outputs in pairwise([16, *widths]):
        layers.append(ResidualBlock(normalised, inputs, outputs, outputs // inputs, shortcut and shortcut(inputs)))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), *_dense(64, 10))


class Tokens(nn.Module):
    """Turns a map of patches into a sequence that starts with the class token, and adds the positions."""

    def __init__(self, patches, width):
        super().__init__()
        self.class_token = nn.Parameter(torch.empty(width))
        self.positions = nn.Parameter(torch.empty(patches + 1, width))

    def forward(self, x):
        first = self.class_token.expand(x.shape[0], 1, -1)
        return torch.cat((first, x.flatten(2).transpose(1, 2)), dim=1) + self.positions


class TokenNorm(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.merge = nn.Linear(width, width)

    def forward(self, x):
        queries, keys, values = (one(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for one in self.projections)
        weights = torch.softmax(queries @ keys.transpose(2, 3) * self.scale, dim=3)
        return self.merge((weights @ values).transpose(1, 2).flatten(2))


class Added(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class MeanToken(nn.Module):
    def forward(self, x):
        return x.mean(1)


def vit(statistics, width=48):
    """This is a vision transformer of two layers, on four patches."""
    layers = [Standardise(*statistics), nn.Conv2d(3, width, 16, stride=16), Tokens(4, width)]
    for _ in range(2):
        layers.append(Added(TokenNorm(width), Attention(width, heads=3)))
        layers.append(Added(TokenNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)))
    return nn.Sequential(*layers, MeanToken(), nn.BatchNorm1d(width), nn.Linear(width, 10))


class Sign(nn.Module):
    """Returns 1 or -1. The published graph takes the sign twice, so that zero becomes 1."""

    def forward(self, x):
        return torch.sign(torch.sign(x) + 0.1)


class Affine(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(width)), nn.Parameter(torch.empty(width))

    def forward(self, x):
        return x * self.weight + self.bias


class GreyLevels(nn.Module):
    def forward(self, x):
        return 255 * x


class FlattenChannelsLast(nn.Module):
    def forward(self, x):
        return x.movedim(1, 3).flatten(1)


def binarised():
    """This classifies 43 road signs. The published softmax is left out, and the logits are whole numbers."""
    layers = [GreyLevels()]
    for inputs, outputs in pairwise((3, 32, 64)):
        layers += nn.Conv2d(inputs, outputs, 5, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(outputs, eps=1e-3), Sign()
    layers += nn.Conv2d(64, 64, 3), Sign(), FlattenChannelsLast()
    layers += nn.Linear(3136, 256, bias=False), Affine(256), Sign()
    return nn.Sequential(*layers, nn.Linear(256, 43, bias=False))
