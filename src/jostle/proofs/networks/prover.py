"""Decide the inputs of a network of linear layers and ReLUs."""

import time
from contextlib import suppress

import torch
from torch import Tensor

from jostle.goals import Aim, Goal, Threshold
from jostle.goals.threshold import logit
from jostle.models.oracle import Oracle
from jostle.proofs.claims import NoProof, Verdicts
from jostle.proofs.networks.branching import BranchAndBound, Outcome
from jostle.proofs.networks.layers import Affine
from jostle.proofs.networks.reading import read_network
from jostle.proofs.networks.relaxation import Forms
from jostle.proofs.networks.unrolling import OutOfReach, Unrolling, require_time
from jostle.spaces import Ball

_CONTESTS_AT_ONCE = 128  # Otherwise memory would grow with the square of the number of classes.
_ROOT_STEPS, _ROOT_RATE = 40, 0.25
_ROUNDING = 5e-5  # A lead must exceed this share of the largest score.
_ROUNDING_OFF_THE_CPU = 1e-2  # GPUs convolve in TF32.


class NetworkProver:
    def __init__(self, oracle: Oracle, goal: Goal, example: Tensor) -> None:
        """This may raise NoProof. The caller counts the calls that `read_network` makes on the example's rows."""
        if type(goal) not in (Goal, Threshold):
            raise NoProof(f"the goal {type(goal).__name__} is not covered")
        self._aim, self._network = goal.aim, read_network(oracle, example)
        if isinstance(goal, Threshold):
            last = self._network.layers[-1]
            assert isinstance(last, Affine)
            last.bias[1] -= logit(goal.probability)
        self._rounding = _ROUNDING if oracle.device.type == "cpu" else _ROUNDING_OFF_THE_CPU

    def margins(self, points: Tensor, labels: Tensor) -> Tensor:
        return self._aim.margin(self._network.values(points.double().reshape(len(points), -1)), labels)

    def decide(self, region: Ball, labels: Tensor, seconds: float) -> Verdicts:
        if region.order not in (2, torch.inf):
            raise NoProof(f"the norm {region.name} is not covered for networks")
        proved, points = torch.zeros_like(labels).bool(), torch.full_like(region.clean, torch.nan)
        for row, label in enumerate(labels.tolist()):
            centre, scale = (part.flatten() for part in region[labels.new_tensor([row])].enclosing_ball())
            with suppress(OutOfReach):
                outcome = self._decide_one(centre, scale, region.order, label, time.monotonic() + seconds)
                proved[row] = outcome.proved
                if outcome.worst is not None and not outcome.proved:
                    points[row] = (centre + scale * outcome.worst).view_as(points[row])
        return Verdicts(proved, points)

    def _decide_one(self, centre: Tensor, scale: Tensor, order: float, label: int, deadline: float) -> Outcome:
        scores = self._network.values(centre[None])
        level = self._rounding * max(1.0, float(scores.abs().max()))
        unrolling = Unrolling(self._network, centre, scale, order, deadline)
        holders, rivals = self._contests(scores[0], label)
        is_open = ~(unrolling.least_scores[holders] - unrolling.most_scores[rivals] > level)  # NaN proves nothing.
        for number, chosen in enumerate(is_open.nonzero()[:, 0].split(_CONTESTS_AT_ONCE)):
            if number:
                require_time(deadline)
            if not len(chosen):
                break
            leads = scores.new_zeros(len(chosen), scores.shape[1])
            leads.scatter_(1, holders[chosen, None], 1).scatter_(1, rivals[chosen, None], -1)
            outcome = _keep_above(unrolling, unrolling.forms(len(self._network.layers), leads), level, deadline)
            if not outcome.proved:
                return outcome
        return Outcome(True)

    def _contests(self, scores: Tensor, label: int) -> tuple[Tensor, Tensor]:
        """Return the classes that must stay ahead, and the classes that they must stay ahead of, closest first.

        With a target, the proof shows that the top class always outscores it. That is enough, but not necessary.
        """
        ranked = scores.argsort(descending=True, stable=True)
        others = ranked[ranked != label]
        labels = torch.full_like(others, label)
        return (others[:1], labels[:1]) if self._aim is Aim.REACH else (labels, others)


def _keep_above(unrolling: Unrolling, forms: Forms, level: float, deadline: float) -> Outcome:
    """Try to prove that all the forms stay above the level."""
    exact = unrolling.relaxation
    plain = exact.bound(forms, exact.unsplit(len(forms)))
    unproved = ~(plain.bounds > level)
    if not unproved.any():
        return Outcome(True)
    if not len(exact):  # No ReLU is undecided, so the bound is met.
        return Outcome(False, exact.worst_inputs(plain)[:, unproved][:, 0])
    forms, rough = forms[unproved], unrolling.rough
    roots = rough.unsplit(len(forms))
    rough.optimise(forms.to(torch.float32), roots, _ROOT_STEPS, _ROOT_RATE, goal=level)
    bounds = exact.certified(forms, roots)
    for number in bounds.argsort().tolist():  # The hardest goes first, since one failure settles the input.
        if not bounds[number] > level:
            one = slice(number, number + 1)
            if not (outcome := BranchAndBound(exact, rough, forms[one], level).run(roots[one], deadline)).proved:
                return outcome
    return Outcome(True)
