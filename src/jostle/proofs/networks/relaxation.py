"""Bound a network around one input, by CROWN with optimised slopes and splits (Xu et al. and Wang et al. 2021).

Only the ReLUs that could go either way are kept. With u the input in the unit ball and h the outputs of those ReLUs,
every other value is then an affine form in u and h. Neurons are on the first axis, and cases on the second.
"""

import warnings
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

_SPARSE_UNDER = 0.15  # Under this density, a sparse product is faster on a CPU.
_DECAY, _MOMENTUM, _MEMORY = 0.96, 0.6, 0.95  # These decay Adam's rate and its two moments.


@dataclass(frozen=True)
class Forms:
    """Each row is an affine form in the input and the undecided ReLUs."""

    on_input: Tensor
    on_neurons: Tensor  # It covers only the ReLUs of earlier layers.
    constant: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Forms":
        return Forms(self.on_input[rows], self.on_neurons[rows], self.constant[rows])

    def __len__(self) -> int:
        return len(self.constant)

    def to(self, dtype: torch.dtype) -> "Forms":
        return Forms(self.on_input.to(dtype), self.on_neurons.to(dtype), self.constant.to(dtype))

    def with_negatives(self) -> "Forms":
        return Forms(*(torch.cat([part, -part]) for part in (self.on_input, self.on_neurons, self.constant)))


class Block:
    """A block holds the inputs of one layer's undecided ReLUs."""

    def __init__(self, forms: Forms, start: int) -> None:
        self.forms, self.span = forms, slice(start, start + len(forms))
        self.on_input, self.to_input = _packed(forms.on_input), _packed(forms.on_input.T)


@dataclass
class Cases:
    """A split is 1 where a ReLU is held on, -1 where it is held off, and 0 where it is free.

    Its parameter is that constraint's multiplier, or a free ReLU's lower slope. Any in range give a valid bound.
    """

    splits: Tensor
    parameters: Tensor

    def __getitem__(self, columns: Tensor | slice) -> "Cases":
        return Cases(self.splits[:, columns], self.parameters[:, columns])


@dataclass
class Pass:
    bounds: Tensor
    coefficients: Tensor  # Each ReLU's output has one.
    slopes: Tensor
    intercepts: Tensor
    on_input: Tensor
    activations: Tensor | None = None  # These are the ReLUs' inputs where the relaxed network meets the bound.


@dataclass
class Relaxation:
    order: float  # This is the order of the ball's norm.
    lower: Tensor  # Both bounds are shaped (neurons, 1).
    upper: Tensor
    blocks: list[Block] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lower)

    def add(self, forms: Forms, lower: Tensor, upper: Tensor) -> None:
        if len(forms):
            self.blocks.append(Block(forms, len(self)))
            self.lower, self.upper = torch.cat([self.lower, lower[:, None]]), torch.cat([self.upper, upper[:, None]])

    def to(self, dtype: torch.dtype) -> "Relaxation":
        blocks = [Block(block.forms.to(dtype), block.span.start) for block in self.blocks]
        return Relaxation(self.order, self.lower.to(dtype), self.upper.to(dtype), blocks)

    def before(self, block: Block) -> "Relaxation":
        count = block.span.start
        return Relaxation(self.order, self.lower[:count], self.upper[:count], self.blocks[: self.blocks.index(block)])

    def unsplit(self, count: int) -> Cases:
        """Return cases with no splits, and with plain CROWN's slopes."""
        slopes = (self.upper > -self.lower).to(self.lower.dtype).repeat(1, count)
        return Cases(torch.zeros_like(slopes), slopes)

    @property
    def chords(self) -> tuple[Tensor, Tensor]:
        """These are the slope and the intercept of the line above each ReLU."""
        lower, upper = self.lower.clamp(max=0), self.upper.clamp(min=0)
        slope = upper / (upper - lower).clamp(min=1e-30)
        return slope, -lower * slope

    def bound(self, forms: Forms, cases: Cases) -> Pass:
        """Return a lower bound of each case's form. One form may serve them all."""
        count, free = cases.splits.shape[1], (cases.splits == 0).to(cases.splits.dtype)
        chord, intercept = self.chords
        held_on = cases.splits.clamp(min=0)
        below, above = torch.addcmul(held_on, free, cases.parameters), torch.addcmul(held_on, free, chord)
        multipliers, intercepts = cases.splits * cases.parameters, free * intercept
        coefficients = forms.on_neurons.T.expand(-1, count).clone(memory_format=torch.contiguous_format)
        on_input = forms.on_input.T.expand(-1, count).clone(memory_format=torch.contiguous_format)
        constant = forms.constant.expand(count).clone()
        for block in reversed(self.blocks):
            span = block.span
            negative = (coefficients[span] < 0).to(free.dtype)
            below[span].lerp_(above[span], negative)
            intercepts[span] *= negative
            passed = coefficients[span] * below[span] - multipliers[span]
            constant += block.forms.constant @ passed
            coefficients[: span.start].addmm_(block.forms.on_neurons.T, passed)
            on_input.addmm_(block.to_input, passed)
        constant += (coefficients * intercepts).sum(0)
        reach = on_input.abs().sum(0) if self.order == torch.inf else on_input.square().sum(0).sqrt()
        return Pass(constant - reach, coefficients, below, intercepts, on_input)

    def worst_inputs(self, found: Pass) -> Tensor:
        if self.order == torch.inf:
            return found.on_input.sign().neg_()
        return -found.on_input / found.on_input.square().sum(0).sqrt().clamp(min=1e-30)

    def activations(self, inputs: Tensor, relaxed: Pass | None = None) -> Tensor:
        """Return the ReLUs' inputs in the network itself, or with the lines of a pass in place of its ReLUs."""
        before = inputs.new_empty(len(self), inputs.shape[1])
        after = torch.empty_like(before)
        for block in self.blocks:
            span, values = block.span, block.on_input @ inputs
            values.addmm_(block.forms.on_neurons, after[: span.start]).add_(block.forms.constant[:, None])
            before[span] = values
            if relaxed is None:
                after[span] = values.relu()
            else:
                after[span] = torch.addcmul(relaxed.intercepts[span], relaxed.slopes[span], values)
        return before

    def optimise(self, forms: Forms, cases: Cases, steps: int, rate: float, goal: float = torch.inf) -> Pass:
        """Raise the bounds by Adam, and leave the best parameters in `cases`. The pass has their mean activations."""
        free, trial = cases.splits == 0, Cases(cases.splits, cases.parameters.clone())
        least = (free & (self.lower >= 0)).to(self.lower.dtype)
        most = torch.where(free, (self.upper > 0).to(least.dtype), torch.inf)
        found = self.bound(forms, trial)
        best = found.bounds
        scale = found.coefficients.abs()
        rates = torch.where(free, rate, rate * (scale + scale.mean(0)))
        free_part, mean = free.to(least.dtype), torch.zeros_like(least)
        momentum, energy = torch.zeros_like(least), torch.zeros_like(least)
        for step in range(1, steps + 1):
            activations = self.activations(self.worst_inputs(found), found)
            mean.lerp_(activations, 2 / (step + 1))
            gradient = (found.coefficients.clamp(min=0).mul_(free_part) - cases.splits).mul_(activations)
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            energy.mul_(_MEMORY).addcmul_(gradient, gradient, value=1 - _MEMORY)
            size = _DECAY**step * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
            trial.parameters.addcdiv_(momentum * rates, energy.add(1e-30).sqrt_(), value=size).clamp_(least, most)
            found = self.bound(forms, trial)
            cases.parameters.lerp_(trial.parameters, (found.bounds > best).to(least.dtype))
            best = torch.maximum(best, found.bounds)
            if best.min() > goal:
                break
        return replace(found, bounds=best, activations=mean)

    def certified(self, forms: Forms, cases: Cases) -> Tensor:
        """Compute the bounds again in this relaxation's own precision, for parameters that were found in another."""
        splits, parameters = cases.splits.to(self.lower.dtype), cases.parameters.to(self.lower.dtype).clamp(min=0)
        return self.bound(forms, Cases(splits, torch.where(splits == 0, parameters.clamp(max=1), parameters))).bounds


def _packed(matrix: Tensor) -> Tensor:
    if not matrix.is_cpu or (matrix != 0).float().mean() > _SPARSE_UNDER:
        return matrix.contiguous()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch warns that the layout is in beta.
        return matrix.contiguous().to_sparse_csr()
