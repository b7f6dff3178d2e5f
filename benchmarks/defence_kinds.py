"""Further kinds of defence, around the zoo's CIFAR-10 networks. Each has what an attacker who read its code would use.

`stand_in` gives the reference attack its gradient, and `plain` is the network without the defence.
"""

import torch
import torch.nn.functional as F
from common import zoo
from torch import nn


def straight(value, source):
    return source + (value - source).detach()


class MeanSparse(nn.Module):
    """Features near their mean are set to it (Amini et al. 2024)."""

    def __init__(self):
        super().__init__()
        self.plain = zoo.load("cifar10_cnn_a_adv")
        features = self.plain[:2](zoo.data("cifar10")[0][500:])
        self.mean, self.width = features.mean((0, 2, 3), keepdim=True), 0.6 * features.std((0, 2, 3), keepdim=True)

    def _sparse(self, features):
        return torch.where((features - self.mean).abs() < self.width, self.mean, features)

    def forward(self, x):
        return self.plain[2:](self._sparse(self.plain[:2](x)))

    def stand_in(self, x):
        features = self.plain[:2](x)
        return self.plain[2:](straight(self._sparse(features), features))


class WinnersTakeAll(nn.Module):
    """Only the largest tenth of a layer's activations pass (Xiao et al. 2020)."""

    def __init__(self):
        super().__init__()
        self.plain = zoo.load("cifar10_cnn_a_mix")

    def _winners(self, features):
        flat = features.flatten(1)
        kept = flat.topk(flat.shape[1] // 10, 1)
        return torch.zeros_like(flat).scatter(1, kept.indices, kept.values).view_as(features)

    def forward(self, x):
        return self.plain[5:](self._winners(self.plain[:5](x)))

    def stand_in(self, x):
        features = self.plain[:5](x)
        return self.plain[5:](straight(self._winners(features), features))


class AntiAdversary(nn.Module):
    """Two steps toward more confidence in the first answer (Alfarra et al. 2022)."""

    def __init__(self):
        super().__init__()
        self.plain = zoo.load("cifar10_resnet2b")

    def forward(self, x):
        label, offset = self.plain(x).argmax(1), torch.zeros_like(x)
        for _ in range(2):
            with torch.enable_grad():
                offset.requires_grad_()
                (slope,) = torch.autograd.grad(F.cross_entropy(self.plain(x.detach() + offset), label), offset)
            offset = offset.detach() - 0.03 * slope.sign()
        return self.plain(x + offset)

    def stand_in(self, x):
        return self.plain(x)


class OdeHead(nn.Module):
    """The scores flow to the nearest of ten fixed points, as in a stable neural ODE (Kang et al. 2021)."""

    def __init__(self):
        super().__init__()
        self.plain = zoo.load("cifar10_cnn_a_adv4")
        self.rotation = torch.linalg.qr(torch.randn(32, 10, generator=torch.Generator().manual_seed(0))).Q

    def forward(self, x):
        state = self.plain(x).softmax(1) @ self.rotation.T
        for _ in range(40):
            state = state + 0.5 * ((30 * state @ self.rotation).softmax(1) @ self.rotation.T - state)
        return 10 * state @ self.rotation

    def stand_in(self, x):
        return self.plain(x)


class NearestNeighbours(nn.Module):
    """A vote among the nine nearest of 800 stored features (Papernot and McDaniel 2018)."""

    def __init__(self):
        super().__init__()
        self.plain = zoo.load("cifar10_cnn_a_mix4")
        x, y = (part[200:] for part in zoo.data("cifar10"))
        self.stored, self.labels = F.normalize(self.plain[:-1](x)), F.one_hot(y, 10).float()

    def _likeness(self, x):
        return F.normalize(self.plain[:-1](x)) @ self.stored.T

    def forward(self, x):
        return self.labels[self._likeness(x).topk(9, 1).indices].mean(1)

    def stand_in(self, x):
        return ((30 * self._likeness(x)).softmax(1) @ self.labels + 1e-9).log()


class OutputCodes(nn.Module):
    """Error-correcting output codes: steep bits, matched with a Hadamard matrix (Verma and Swami 2019)."""

    def __init__(self):
        super().__init__()
        self.plain = zoo.load("cifar10_resnet4b")
        codes = torch.ones(1, 1)
        for _ in range(4):
            codes = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), codes)
        self.codes = codes[1:11]

    def _bits(self, x):
        return self.plain(x).softmax(1) @ self.codes

    def forward(self, x):
        matches = (torch.tanh(40 * self._bits(x)) @ self.codes.T).relu() + 1e-6
        return (matches / matches.sum(1, keepdim=True)).log()

    def stand_in(self, x):
        return self.plain(x)


KINDS = {"mean_sparse": MeanSparse, "winners_take_all": WinnersTakeAll, "anti_adversary": AntiAdversary}
# Written after the method was settled.
LATER_KINDS = {"ode_head": OdeHead, "nearest_neighbours": NearestNeighbours, "output_codes": OutputCodes}
