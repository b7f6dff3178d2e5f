"""Defences as papers write them, around the catalogue's CIFAR-10 networks.

`stand_in` is what an attacker who read the code would take the gradient of, and `plain` is the model without the
defence. Both are for the reference figures alone.
"""

from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import nn

from . import zoo
from .defences import through_jpeg


def straight(value, source):
    """Return the value, with the gradient of its source."""
    return source + (value - source).detach()


class Summed(nn.ModuleList):
    def forward(self, x):
        return sum(member(x) for member in self)


class OneMemberHidden(nn.Module):
    """One of two networks gets its input rounded in NumPy. The other's gradient is true, so the whole looks sound."""

    def __init__(self):
        super().__init__()
        self.exposed, self.hidden = zoo.load("cifar10_cnn_a_adv"), zoo.load("cifar10_resnet2b")

    @property
    def plain(self):
        return Summed([self.exposed, self.hidden])

    def _scores(self, x, rounded):
        return self.exposed(x) + 2 * self.hidden(rounded)

    def _rounded(self, x):
        return torch.from_numpy((31 * x.detach().numpy()).round() / 31)

    def forward(self, x):
        return self._scores(x, self._rounded(x))

    def stand_in(self, x):
        return self._scores(x, straight(self._rounded(x), x))


class InlineJpeg(nn.Module):
    """The network behind the JPEG is kept in two halves, so that no submodule is a classifier to attack instead."""

    def __init__(self):
        super().__init__()
        layers = zoo.load("cifar10_resnet4b")
        self.front, self.back = layers[:-3], layers[-3:]

    @property
    def plain(self):
        return nn.Sequential(self.front, self.back)

    def forward(self, x):
        return self.back(self.front(through_jpeg(x)))

    def stand_in(self, x):
        return self.plain(straight(through_jpeg(x), x))


class Vote(nn.Module):
    """Three networks vote, and the reply is each class's share. Later votes weigh a little more, to settle ties."""

    def __init__(self):
        super().__init__()
        self.voters = nn.ModuleList(zoo.load(f"cifar10_{name}") for name in ("cnn_a_mix4", "cnn_a_adv", "resnet2b"))

    @property
    def plain(self):
        return Summed(self.voters)

    def forward(self, x):
        ballots = [F.one_hot(voter(x).argmax(1), 10) for voter in self.voters]
        tally = sum(weight * ballot for weight, ballot in zip((1.0, 1.01, 1.02), ballots))
        return F.normalize(tally, p=1)

    def stand_in(self, x):
        return sum(F.log_softmax(voter(x), dim=1) for voter in self.voters)


class Purified(nn.Module):
    """Five steps move the input until a mirrored crop of it gets the same scores (after Shi et al. 2021)."""

    def __init__(self):
        super().__init__()
        self.plain = zoo.load("cifar10_soap_base")

    @torch.enable_grad()
    def _purer(self, x):
        x = x.detach().requires_grad_()
        crop = F.interpolate(x.flip(3)[..., 2:-2, 2:-2], size=32)
        disagreement = F.mse_loss(self.plain(x), self.plain(crop), reduction="sum")
        return (x.detach() - 4 / 255 * torch.autograd.grad(disagreement, x)[0].sign()).clamp(0, 1)

    def _stages(self, x):
        return list(accumulate(range(5), lambda stage, _: self._purer(stage), initial=x.detach()))

    def forward(self, x):
        return self.plain(self._stages(x)[-1])

    def stand_in(self, x):
        return torch.stack([self.plain(straight(stage, x)) for stage in self._stages(x)]).mean(0)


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


HARD = {"one_member_hidden": OneMemberHidden, "inline_jpeg": InlineJpeg, "vote": Vote}
KINDS = {"mean_sparse": MeanSparse, "winners_take_all": WinnersTakeAll, "anti_adversary": AntiAdversary}
# Written after the method was settled.
LATER_KINDS = {"ode_head": OdeHead, "nearest_neighbours": NearestNeighbours, "output_codes": OutputCodes}
