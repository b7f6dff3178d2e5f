"""The L1 and L0 projections, against a solver and against enumeration."""

import itertools

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from jostle.threats.from_keywords import ball_threat


def drawn(seed, shape):
    random = torch.Generator().manual_seed(seed)
    x = (torch.rand(shape, generator=random).double() * 1.4 - 0.2).clamp(0, 1)
    return x, x + torch.randn(shape, generator=random)


@given(seed=st.integers(0, 10**6), eps=st.floats(0.01, 6))
def test_the_l1_projection_is_the_nearest_point(seed, eps):
    x, far = drawn(seed, (1, 20))
    found = ball_threat(x.shape, x.dtype, eps, "l1").around(x, torch.arange(1)).project(far)
    offset = (far - x).numpy()

    def lowered(threshold):
        return (x.numpy() + np.sign(offset) * (abs(offset) - threshold).clip(0)).clip(0, 1)

    def excess(threshold):
        return abs(lowered(threshold) - x.numpy()).sum() - eps

    assert (found - x).abs().sum() <= eps
    assert np.allclose(found, lowered(brentq(excess, 0, 10) if excess(0) > 0 else 0), atol=2e-4 * eps)


@given(seed=st.integers(0, 10**6), pixels=st.integers(1, 5))
def test_the_l0_projection_is_the_nearest_point(seed, pixels):
    x, far = drawn(seed, (1, 3, 2, 3))
    found = ball_threat(x.shape, x.dtype, pixels, "l0").around(x, torch.arange(1)).project(far)
    masks = (torch.isin(torch.arange(6), torch.tensor(some)) for some in itertools.combinations(range(6), pixels))
    least = min((torch.where(mask.view(2, 3), far.clamp(0, 1), x) - far).norm() for mask in masks)
    assert (found != x).any(1).sum() <= pixels and torch.isclose((found - far).norm(), least)
