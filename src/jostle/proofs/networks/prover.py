"""Proofs for networks of linear layers and ReLUs."""

import time
from contextlib import suppress

import torch
from torch import Tensor

from jostle.errors import ModelError
from jostle.goals import Aim, Goal, Threshold
from jostle.goals.aim import rival_scores
from jostle.goals.threshold import logit
from jostle.models.oracle import Oracle
from jostle.models.tracing.node import Node
from jostle.models.tracing.tape import Tape
from jostle.proofs.claims import NoProof, Verdicts
from jostle.proofs.networks.branching import Outcome, Search
from jostle.proofs.networks.extraction import Extractor
from jostle.proofs.networks.layers import Affine, Dense, Network
from jostle.proofs.networks.unrolling import OutOfReach, Unrolling
from jostle.threats import Region

TRACED_ROWS = 3
_ROOT_STEPS, _ROOT_RATE = 40, 0.25
_ROUNDING = 5e-5  # of the largest score
_ROUNDING_OFF_THE_CPU = 1e-2  # GPUs convolve in TF32


class NetworkProver:
    def __init__(self, oracle: Oracle, goal: Goal, example: Tensor) -> None:
        """Raises NoProof. It calls the model on the example's rows, which the caller counts."""
        if type(goal) not in (Goal, Threshold):
            raise NoProof(f"the goal {goal.name!r} is not covered")
        self._aim, self._network = goal.aim, _extract(oracle, example)
        if isinstance(goal, Threshold):
            last = self._network.layers[-1]
            assert isinstance(last, Affine)
            last.bias[1] -= logit(goal.probability)
        self._rounding = _ROUNDING if oracle.device.type == "cpu" else _ROUNDING_OFF_THE_CPU

    def margins(self, points: Tensor, labels: Tensor) -> Tensor:
        return self._aim.margin(self._network.values(points.double().reshape(len(points), -1)), labels)

    def decide(self, region: Region, labels: Tensor, seconds: float) -> Verdicts:
        proved, points = torch.zeros_like(labels).bool(), torch.full_like(region.clean, torch.nan)
        for row, label in enumerate(labels.tolist()):
            centre, scale = _unit_ball(region[labels.new_tensor([row])])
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
        exact, forms = unrolling.relaxation, unrolling.forms(len(self._network.layers), self._leads(scores, label))
        plain = exact.bound(forms, exact.unsplit(len(forms)))
        unproved = ~(plain.bounds > level)  # NaN proves nothing
        if not unproved.any():
            return Outcome(True)
        if not len(exact):  # no ReLU is undecided, so the bound is met
            return Outcome(False, exact.worst_inputs(plain)[:, unproved][:, 0])
        forms = forms[unproved]
        rough = exact.to(torch.float32)
        unrolling.tighten(rough)
        roots = rough.unsplit(len(forms))
        rough.optimise(forms.to(torch.float32), roots, _ROOT_STEPS, _ROOT_RATE, goal=level)
        bounds = exact.certified(forms, roots)
        for number in bounds.argsort().tolist():  # the hardest first, since one failure settles the input
            if not bounds[number] > level:
                one = slice(number, number + 1)
                if not (outcome := Search(exact, rough, forms[one], level).run(roots[one], deadline)).proved:
                    return outcome
        return Outcome(True)

    def _leads(self, scores: Tensor, label: int) -> Tensor:
        """Combinations of the scores that must all stay above zero. A target is held off by the top class alone."""
        unit = torch.eye(scores.shape[1], dtype=scores.dtype, device=scores.device)
        if self._aim is Aim.REACH:
            return unit[rival_scores(scores, unit.new_tensor([label]).long()).argmax(1)] - unit[label]
        return (unit[label] - unit)[unit[label] == 0]


def _unit_ball(region: Region) -> tuple[Tensor, Tensor]:
    """The centre and scale of a ball that holds the whole region of one input."""
    clean = region.clean.double().flatten()
    if region.order != torch.inf:
        return clean, region.radius.double().expand_as(region.clean).flatten()
    low, high = torch.minimum(region.low.flatten(), clean), torch.maximum(region.high.flatten(), clean)
    return (low + high) / 2, (high - low) / 2


def _extract(oracle: Oracle, example: Tensor) -> Network:
    if oracle.dtype not in (torch.float32, torch.float64):
        raise NoProof(f"the model takes {oracle.dtype}, whose rounding is too coarse")
    batch = example.to(oracle.dtype)
    tape = Tape(batch)
    try:
        with tape.recording():
            parts = oracle.call(batch)
    except ModelError as error:
        raise NoProof(f"its forward pass cannot be followed: {error}") from error
    output = tape.node_of(oracle.reader.scores_in(parts))
    if output is None:
        raise NoProof("its output cannot be traced to its input through operations that are covered")
    logits = _before_normalising(output)
    if logits.shape[1:].numel() == 1 and (oracle.state.reading.kind == "logits") != (logits is output):
        raise NoProof("its single output is neither a logit nor the sigmoid of one")
    network = Extractor(tape).network(logits)
    if network.width(len(network.layers)) == 1:
        as_two = Dense(batch.new_tensor([[0], [1]]).double())
        network.add(Affine([(len(network.layers), as_two)], batch.new_zeros(2).double()))
    return network


def _before_normalising(output: Node) -> Node:
    """A last softmax or sigmoid changes no decision."""
    node = output
    while (
        node.name in ("reshape", "to", "squeeze", "view")
        and node.parents[0].shape[1:].numel() == node.shape[1:].numel()
    ):
        node = node.parents[0]
    axis = node.kwargs.get("dim", node.args[1] if len(node.args) > 1 else None)
    over_classes = node.name in ("softmax", "log_softmax") and len(node.shape) == 2 and axis in (1, -1)
    return node.parents[0] if over_classes or (node.name == "sigmoid" and output.shape[1:].numel() == 1) else output
