"""Use the surrogates' gradient, as far as it has predicted the replies, and try the points that fool them."""

import math
from functools import partial

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.layout import Layout
from jostle.attacks.patterns import blurred
from jostle.attacks.protocol import Cohort, State
from jostle.attacks.scores.memory.geometry import geometry_of
from jostle.attacks.scores.memory.position import Position
from jostle.goals import Aim

_STEPS = 15  # One attack on the surrogates takes so many steps.
_SAMPLES = 3  # Their slopes are averaged over so many noisy points.
_MOST_RIVALS = 5  # Slopes are asked for so many rivals.
_CUTOFF = 0.25  # Patterns of more cycles a pixel belong to one network's strides, and do not carry over.
_FAITHFUL = 0.75  # Above this fidelity, the surrogates are taken for a copy of the model.
_CHANCE_FIT = 8.0  # A fit of so many squared standard errors is put down to chance.


def knows_the_task(cohort: Cohort) -> bool:
    """Surrogates that agree with the model on clean inputs no more than chance would only waste queries."""
    agreeing, clean_scores = [], cohort.clean_scores

    def compare(scores: Tensor, positions: Tensor) -> Tensor:
        agreeing.append(scores.argmax(1) == clean_scores[positions].argmax(1))
        return scores[:, 0]

    if cohort.guide is None:
        return False
    cohort.guide(cohort.rows[:32], cohort.region.clean[:32], compare)
    return bool(torch.cat(agreeing).float().mean() > 0.25 + 0.75 / clean_scores.shape[1])


class Guide(State):
    """The model's slopes are taken to be a multiple of the surrogates', plus what the belief finds.

    The surrogates' slopes pass through the same filter as the replies. Least squares on the two surprises gives the
    multiple, and what is left of those slopes is the part that the belief has not yet found for itself.
    """

    def __init__(self, cohort: Cohort, position: Position, layout: Layout) -> None:
        assert cohort.guide is not None
        self._cohort, self._position, self._gradient = cohort, position, cohort.guide
        region, rivals = cohort.region, position.rivals[:, :_MOST_RIVALS]
        self.surrogate_slopes = region.clean.new_zeros(*rivals.shape, math.prod(cohort.shape))
        for rival, slopes in zip(rivals.T, self.surrogate_slopes.unbind(1)):
            lead = partial(_lead, Aim.LEAVE, rival, cohort.labels)
            samples = [self._gradient(cohort.rows, self._jittered(region.clean), lead) for _ in range(_SAMPLES)]
            total = sum(samples) * region.radius
            slopes.copy_((blurred(layout, total, _CUTOFF) if layout.ordered else total).flatten(1))
        # These sum the products of the surrogates' surprises and the model's.
        self.products = region.clean.new_zeros(len(cohort), 2, 2)
        self.guided_runs, self._count = torch.zeros_like(cohort.rows), 0

    @property
    def fidelity(self) -> Tensor:
        """This is the share of the replies' variance that the surrogates have predicted, shaped (inputs, 1)."""
        predicted, both, _, own = self.products.view(-1, 4, 1).unbind(1)
        share: Tensor = (both.clamp(min=0) / (predicted + 1e-30)) * (both / (own + 1e-30))
        return share

    def gradient(self, weights: Tensor) -> Tensor:
        fit = self.fidelity[:, None] * self._count * self.surrogate_slopes.shape[1]
        multiple = self.products[:, :1, 1:] / (self.products[:, :1, :1] + 1e-30) * fit / (fit + _CHANCE_FIT)
        return torch.bmm(weights[..., : self.surrogate_slopes.shape[1]] * multiple, self.surrogate_slopes)

    def measure(self, move: Tensor, gain: Tensor, surprise: Tensor, scale: Tensor) -> None:
        predicted = torch.bmm(move.reshape(len(move), 1, -1), self.surrogate_slopes.mT) * scale
        both = torch.cat([predicted, surprise[..., : predicted.shape[2]]], 1)
        self.products.baddbmm_(both, both.mT)
        self.surrogate_slopes.addcmul_(predicted.mT, gain, value=-1)
        self._count += 1

    def attack(self, rows: Tensor, gradient: Tensor) -> Tensor:
        """Return the direction of a point that fools the surrogates. Runs aim at all rivals, and then each in turn."""
        cohort = self._cohort
        region, labels, runs = cohort.region[rows], cohort.labels[rows], self.guided_runs[rows]
        random, rivals = cohort.random.for_rows(rows, purpose=2), self._position.rivals[rows]
        rival = rivals.gather(1, (runs[:, None] - 1) % rivals.shape[1])[:, 0]

        def loss(scores: Tensor, positions: Tensor) -> Tensor:
            against_all = cohort.aim.log_odds(scores, labels[positions])
            return torch.where(runs[positions] == 0, against_all, _lead(cohort.aim, rival, labels, scores, positions))

        # Noise helps a point carry over to another model. Without it, the point is best for a faithful copy.
        noise = spread_over((self.fidelity[rows, 0] < _FAITHFUL).to(gradient.dtype), gradient)
        point = region.pull_in(region.clean + region.random_offset(random) * spread_over(runs > rivals.shape[1], noise))
        drift = torch.zeros_like(point)
        for step in range(_STEPS):
            asked = region.limit_probes_(torch.addcmul(point, region.random_offset(random), noise)[:, None])[:, 0]
            slope = self._gradient(cohort.rows[rows], asked, loss)
            drift = 0.6 * drift + slope / spread_over(slope.flatten(1).abs().mean(1) + 1e-30, slope)
            point = region.pull_in(point + region.steepest(drift) * (0.55 + 0.5 * math.cos(math.pi * step / _STEPS)))
        self.guided_runs[rows] += 1
        return geometry_of(region).direction_of(region, point)

    def _jittered(self, points: Tensor) -> Tensor:
        region = self._cohort.region
        return region.limit_probes_((points + 2 * region.random_offset(self._cohort.random))[:, None])[:, 0]


def _lead(aim: Aim, rival: Tensor, labels: Tensor, scores: Tensor, positions: Tensor) -> Tensor:
    return aim.lead_of(rival[positions], scores, labels[positions])
