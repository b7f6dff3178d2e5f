"""Branch and bound on the undecided ReLUs, until a form is shown to stay above a level."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.proofs.networks.relaxation import Cases, Forms, Pass, Relaxation

_BATCH = {"cpu": 96}  # So many cases are split at once. On a CPU, their tensors then fit the cache.
_BATCH_ELSEWHERE = 2048
_STEPS, _RATE = 8, 0.1  # These and the next two were tuned on the zoo's cifar10_cnn_a_adv.
_LAST_LAYER = 4  # The last layer's splits gain more than their scores say.
_MIX = 0.3  # This share of a ReLU's widest gap goes into the score that chooses the next split.
_MOST_VALUES = 2**26  # The open cases may hold so many values.
_WARM_UP = 0.1  # The search's pace is judged only after this share of its time.


@dataclass(frozen=True)
class Outcome:
    proved: bool
    worst: Tensor | None = None  # This is the lowest point that was met, in the unit ball.


@dataclass
class _Open:
    """Open cases are kept on the first axis, so that choosing and joining them is cheap."""

    splits: Tensor
    parameters: Tensor
    bounds: Tensor
    choices: Tensor  # Each case splits this ReLU next.
    multipliers: Tensor  # Each case has one for holding that ReLU on, and one for holding it off.

    def __getitem__(self, rows: Tensor) -> "_Open":
        return _Open(*(part[rows] for part in vars(self).values()))

    def __len__(self) -> int:
        return len(self.bounds)


class BranchAndBound:
    """`exact` is the relaxation in float64, and has the last word on every case. `rough` is its copy in float32."""

    def __init__(self, exact: Relaxation, rough: Relaxation, form: Forms, level: float) -> None:
        self._exact, self._rough, self._level = exact, rough, level
        self._form, self._rough_form = form, form.to(torch.float32)
        self._lowest, self._worst = torch.inf, torch.empty(0)

    def run(self, root: Cases, deadline: float) -> Outcome:
        begun, done = time.monotonic(), 0
        size = _BATCH.get(root.splits.device.type, _BATCH_ELSEWHERE)
        stack = [self._still_open(root)]
        while (waiting := sum(map(len, stack))) and self._lowest > self._level:
            now = time.monotonic()
            too_many = now - begun > _WARM_UP * (deadline - begun) and waiting * (now - begun) > done * (deadline - now)
            if now > deadline or too_many or waiting * len(self._rough) > _MOST_VALUES:
                break
            parents = _taken(stack, size)
            if (parents.choices < 0).any():  # Every ReLU is split, and the bound still falls short.
                return Outcome(False, self._worst)
            stack.append(self._still_open(_children(parents)))
            done += len(parents)
        return Outcome(not sum(map(len, stack)), self._worst)

    def _still_open(self, cases: Cases) -> _Open:
        """Bound the cases, and return those that stay open."""
        found = self._rough.optimise(self._rough_form, cases, _STEPS, _RATE, goal=self._level)
        closed = found.bounds > self._level
        if closed.any():
            closed[closed.clone()] = self._exact.certified(self._form, cases[closed]) > self._level
        assert found.activations is not None
        cases, activations = cases[~closed], found.activations[:, ~closed]
        again = self._rough.bound(self._rough_form, cases)
        if len(again.bounds):
            self._note_worst(again)
        choices, multipliers = self._choose(cases, again, activations)
        return _Open(cases.splits.T.to(torch.int8), cases.parameters.T, again.bounds, choices, multipliers)

    def _note_worst(self, found: Pass) -> None:
        lowest = found.bounds.topk(min(8, len(found.bounds)), largest=False).indices
        inputs, form = self._rough.worst_inputs(found)[:, lowest], self._rough_form
        values = (form.on_input @ inputs + form.on_neurons @ self._rough.activations(inputs).relu())[0] + form.constant
        if values.min() < self._lowest:
            self._lowest, self._worst = float(values.min()), inputs[:, values.argmin()]

    def _choose(self, cases: Cases, found: Pass, activations: Tensor) -> tuple[Tensor, Tensor]:
        """Choose the ReLU whose line lies furthest from it where the bound is met, weighted by its coefficient."""
        chord, intercept = self._rough.chords
        splittable = (cases.splits == 0) & (intercept > 0)
        gap = torch.addcmul(intercept, chord, activations) - activations.relu()
        scores = (-found.coefficients).clamp(min=0) * (gap.clamp(min=0) + _MIX * intercept)
        scores[self._rough.blocks[-1].span] *= _LAST_LAYER
        scores = torch.where(splittable, scores + 1e-4 * found.coefficients.abs() * intercept, -1)
        best, choices = scores.max(0)
        coefficient, slope = (part.gather(0, choices[None])[0] for part in (found.coefficients, found.slopes))
        multipliers = torch.stack([coefficient * (1 - slope), coefficient * slope], 1).clamp(min=0)
        return torch.where(best < 0, -1, choices), multipliers


def _taken(stack: list[_Open], count: int) -> _Open:
    """Take the oldest cases first, so that the number waiting shows early how large the tree will be."""
    parts = []
    while stack and count:
        oldest = stack.pop(0)
        rows = torch.arange(len(oldest), device=oldest.bounds.device)
        parts.append(oldest[rows[:count]])
        if len(rows) > count:
            stack.insert(0, oldest[rows[count:]])
        count -= len(parts[-1])
    return _Open(*(torch.cat(same) for same in zip(*(vars(part).values() for part in parts))))


def _children(parents: _Open) -> Cases:
    splits, parameters = parents.splits.float().repeat(2, 1), parents.parameters.repeat(2, 1)
    choices = parents.choices.repeat(2)[:, None]
    sides = splits.new_tensor([1, -1]).repeat_interleave(len(parents))[:, None]
    splits.scatter_(1, choices, sides)
    parameters.scatter_(1, choices, parents.multipliers.T.reshape(-1, 1))
    return Cases(splits.T.contiguous(), parameters.T.contiguous())
