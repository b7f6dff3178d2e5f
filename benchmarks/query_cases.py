"""The cases of the query benchmark, and the referee that counts for them."""

from dataclasses import dataclass

import torch
from common import case, correct_only, few, named, referee

NEVER = referee.NEVER


@dataclass(frozen=True)
class Case:
    model: str
    eps: float
    inputs: int
    budget: int
    norm: str = "linf"
    targeted: bool = False
    windows: tuple[float, ...] = (0.05, 0.3, 0.8)  # Square is tried at these `p_init`, or at the one known to be best.

    def __post_init__(self):
        object.__setattr__(self, "budget", few(self.budget, 10 if self.model.startswith("imagenet") else 60))

    def __str__(self):
        levels = round(self.eps * 255, 6)
        eps = f"{levels:g}/255" if levels % 1 == 0 and self.eps < 1 else f"{self.eps:g}"
        return f"{named(self.model)}, {'L2 ' * (self.norm == 'l2')}{eps}{', targeted' * self.targeted}"

    def load(self):
        """The model, the inputs it gets right, and the classes to leave or to reach."""
        model, x, y = case(self.model, self.inputs)
        x, y = correct_only(model, x, y)
        if self.targeted:
            y = (y + torch.randint(1, 10, y.shape, generator=torch.Generator().manual_seed(0))) % 10
        return model, x, y


MAIN = [
    Case("cifar10_cnn_a_adv", 4 / 255, 200, 5000, windows=(0.3,)),
    Case("cifar10_resnet2b", 4 / 255, 200, 5000, windows=(0.3,)),
    Case("cifar10_resnet20", 8 / 255, 100, 1000, windows=(0.3,)),
    Case("mnist_cnn_a_adv", 0.3, 200, 5000, windows=(0.3,)),
    Case("mnist_fc4", 0.05, 200, 5000, windows=(0.8,)),
    Case("imagenet_resnet18", 0.05, 30, 1000, windows=(0.8,)),
    Case("mnist_fc2", 0.1, 200, 1000, windows=(0.8,)),
]
MODERN = [Case(name, 4 / 255, 100, 2000) for name in ("cifar10_vit_pgd", "cifar10_sigmoid_adv", "cifar10_groupsort")]
RESNET50 = Case("imagenet_resnet50", 0.05, 16, 500, windows=(0.05, 0.8))
TARGETED = Case("cifar10_resnet20", 8 / 255, 50, 2000, targeted=True, windows=(0.3,))
L2 = [
    Case("cifar10_cnn_a_mix", 0.5, 100, 5000, "l2", windows=(0.8,)),
    Case("mnist_fc2", 1.0, 100, 5000, "l2", windows=(0.8,)),
    Case("cifar10_cnn_a_mix4", 0.5, 60, 5000, "l2", windows=(0.3, 0.8)),
    Case("cifar10_sigmoid_adv", 0.5, 60, 5000, "l2", windows=(0.3, 0.8)),
]
HELD_OUT = [
    Case("cifar10_cnn_a_mix4", 4 / 255, 100, 2000, windows=(0.8,)),
    Case("cifar10_resnet4b", 4 / 255, 100, 2000, windows=(0.8,)),
    Case("mnist_wong_kolter", 0.15, 100, 2000, windows=(0.8,)),
]
LABELS_LINF = [
    Case("cifar10_cnn_a_adv", 8 / 255, 50, 10_000),
    Case("mnist_fc4", 0.05, 50, 10_000),
    Case("cifar10_cnn_a_mix4", 8 / 255, 50, 10_000),
]
LABELS_L2 = [
    Case(name, 0, count, 5000, "l2")
    for name, count in (
        ("cifar10_cnn_a_adv", 30),
        ("mnist_fc2", 20),
        ("cifar10_resnet4b", 20),
        ("mnist_wong_kolter", 20),
    )
]


def models_of(*settings):
    return [setting.model for setting in settings]


class Referee(referee.Referee):
    """The referee of a case. At a small radius, fewer values are enough to tell the inputs apart."""

    def __init__(self, model, x, y, setting):
        compared = 96 if setting.eps < 0.1 else 256
        super().__init__(model, x, y, setting.eps, setting.norm, setting.targeted, compared)
        self.setting = setting


class Spent(Exception):
    """The referee of one input has seen enough."""


class LabelReferee(Referee):
    """For one input, so that no query, however far out, is charged to another. It replies with labels.

    `nearest` has the distance of each query that fooled the model.
    """

    def __init__(self, model, clean, label, setting, stops):
        super().__init__(model, clean, label, setting)
        self.stops = stops  # an attack at its first success
        self.nearest = torch.full((setting.budget,), torch.inf)

    def forward(self, batch):
        asked = int(self.queries)
        if asked >= self.setting.budget or (self.stops and self.first_success < NEVER):
            raise Spent
        within = batch[: self.setting.budget - asked]
        labels = super().forward(within).argmax(1)
        fooled = (labels != self.y) & referee.in_range(within)
        self.nearest[asked : asked + len(within)] = torch.where(fooled, self.lengths(within - self.x), torch.inf)
        if len(within) < len(batch):
            raise Spent
        return labels

    def distance_at(self, queries):
        return float(self.nearest[:queries].min())
