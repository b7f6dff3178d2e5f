"""Run a tape's operations again with each step replaced by its mean under noise at the input.

A network of steps has no slope, but its mean output under noise has one. The mean of a single step is known once the
spread of its argument is, and that is measured here: a noisy copy of the input runs beside the smooth one, through the
true steps. As the noise shrinks, the smooth network approaches the true one.
"""

import torch
from torch import Tensor

from jostle.models.tracing import steps
from jostle.models.tracing.node import Kind, TapeNode, ancestors
from jostle.models.tracing.replay import Values, replayed, step_argument

_LEAST_POOLED = 16  # A channel needs this many values for a spread of its own.
_NARROWEST = 1e-3  # This share of a step's typical argument keeps its slope finite where the noise did not arrive.


def smooth_replay(nodes: list[TapeNode], batch: Tensor, wanted: list[TapeNode], noise: Tensor) -> list[Tensor]:
    """`noise` holds the standard deviation for each value of the batch, or broadcasts to that."""
    smooth: Values = {}
    noisy: Values = {}
    for node in ancestors(nodes, wanted):
        if node.kind is Kind.INPUT:
            smooth[node], noisy[node] = batch, batch.detach() + noise * _fixed_noise(batch)
        elif node.kind is Kind.COMPARISON or node.argument is not None:
            smooth[node], noisy[node] = _through_step(node, step_argument(node, smooth), step_argument(node, noisy))
        else:
            smooth[node], noisy[node] = replayed(node, smooth), replayed(node, noisy)
    return [smooth[node] for node in wanted]


def has_steps(nodes: list[TapeNode], wanted: list[TapeNode]) -> bool:
    """Return whether a coarse step lies on the way to the wanted nodes."""
    return any(steps.staircase_of(node) or steps.hides_a_jump(node) for node in ancestors(nodes, wanted))


def _fixed_noise(batch: Tensor) -> Tensor:
    """Every row gets the same draw, so that an input's result does not depend on its batch."""
    return torch.randn(batch.shape[1:], generator=torch.Generator().manual_seed(0), device="cpu").to(batch)


def _through_step(node: TapeNode, smooth: Tensor, noisy: Tensor) -> tuple[Tensor, Tensor]:
    staircase = steps.staircase_of(node)
    if staircase is None:
        assert node.value is not None and node.argument is not None
        offset = node.value - node.slope * node.argument
        return offset + node.slope * smooth, offset + node.slope * noisy
    stepped = staircase.at(noisy)
    if not steps.follows_a_step(node):
        return staircase.expected_at(smooth, _spread(noisy, smooth.detach())), stepped
    # The step before has been smoothed already, and the mean of a function of two values is linear in their mean.
    ends = torch.stack(noisy.aminmax())
    low, high = staircase.at(ends)
    return low + (smooth - ends[0]) * (high - low) / (ends[1] - ends[0] + 1e-12), stepped


def _spread(noisy: Tensor, smooth: Tensor) -> Tensor:
    """Return the root mean square of the difference, for each input and, in a feature map, for each channel."""
    has_channels = smooth.shape[2:].numel() >= _LEAST_POOLED
    pooled = tuple(range(2 if has_channels else min(1, smooth.ndim - 1), smooth.ndim))
    spread = (noisy - smooth).square_().mean(pooled, keepdim=True).sqrt_()
    return spread + _NARROWEST * smooth.abs().mean(pooled, keepdim=True) + 1e-12
