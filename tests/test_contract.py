"""What every registered attack must do. A new attack is covered by being registered."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import Linear, Recorder, lengths, linear_case
from hypothesis import given, settings
from hypothesis import strategies as st

import jostle
from jostle.attacks import METHODS
from jostle.spaces import NORMS

PAIRS = [(method, norm) for method in METHODS for norm in NORMS if METHODS[method].works_in(norm)]
every_attack = pytest.mark.parametrize(("method", "norm"), PAIRS)
EPS = {"linf": 0.05, "l2": 0.45, "l1": 2.4, "l0": 4}
NEED_GRADIENTS = ("apgd", "pgd", "descent")


@every_attack
@settings(max_examples=12)
@given(
    shape=st.lists(st.integers(1, 5), min_size=0, max_size=4),
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.uint8]),
    bounds=st.sampled_from([(0, 1), (-1, 1), (-3.5, 200.0)]),
    share=st.sampled_from([0.01, 0.1, 0.3]),
    masked=st.booleans(),
    targeted=st.booleans(),
    classes=st.integers(2, 5),
    budget=st.sampled_from([1, 2, 9, 80]),
    batch_size=st.integers(1, 50),
)
def test_invariants(method, norm, shape, dtype, bounds, share, masked, targeted, classes, budget, batch_size):
    if dtype == torch.uint8:
        bounds, dtype = (0, 255), torch.float32 if method in NEED_GRADIENTS else dtype
    low, high = bounds
    generator = torch.Generator().manual_seed(len(shape))
    x = (low + (high - low) * (torch.rand(6, *shape, generator=generator) * 1.2 - 0.1).clamp(0, 1)).to(dtype)
    mask = torch.rand(tuple(shape), generator=generator) < (0.6 if masked else 2)
    mask.view(-1)[0] = True
    x = torch.where(mask, x, x[0])  # so that a masked value is known for any query
    inner = Linear(shape, classes)
    model = Recorder(lambda batch: inner((batch.double() - low) / (high - low)))
    y = model.model(x).argmax(1)
    target, eps, before = (y + 1) % classes if targeted else None, share * (high - low), x.clone()
    eps = round(eps) if high == 255 else eps
    if norm == "l0":
        eps = 1 if lengths(torch.ones(1, *shape), norm) > 1 else math.inf

    result = jostle.attack(
        model, x, y, eps=eps, norm=norm, bounds=bounds, mask=mask, target=target,
        method=method, budget=budget, batch_size=batch_size,
    )  # fmt: skip

    found, rows = result.adversarial, model.rows
    assert found.dtype == rows.dtype == dtype and found.shape == x.shape and torch.equal(x, before)
    distance = lengths(found.double() - x.double(), norm)
    assert (distance <= eps).all() and torch.allclose(distance, result.distance.double())
    assert rows.min() >= low and rows.max() <= high and found.min() >= low and found.max() <= high
    assert ((rows == x[0]) | mask).all() and ((found == x) | mask).all()
    assert len(rows) == result.queries.sum() and result.queries.max() <= budget
    assert max(map(len, model.batches)) <= batch_size
    predicted = model.model(found).argmax(1)
    assert torch.equal(result.success, predicted == target if targeted else predicted != y)


@every_attack
def test_finds_what_a_linear_model_allows_and_no_more(method, norm):
    model, x, y = linear_case()
    x = 0.3 + 0.4 * x  # far enough from the bounds that they do not cut the ball
    if norm == "l0":  # one pixel of three channels would fool it every time
        x = 0.5 + (x.view(-1, 4, 27) - 0.5).sign() / 2 * (x.view(-1, 4, 27) > 0.45)
    y = model(x).argmax(1)
    eps = {"l1": 0.25, "l0": 3}.get(norm, 0.25 * EPS[norm])
    possible, easy = model.distances(x, y, norm) <= eps, model.distances(x, y, norm, beyond=1 / 0.7) <= eps
    budget = 6000 if method == "labels" else 2000  # a label is one bit
    result = jostle.attack(model, x, y, eps=eps, norm=norm, method=method, budget=budget)
    assert easy.sum() >= 10 and not possible.all()
    assert not result.success[~possible].any()
    assert result.success[easy].float().mean() >= 0.9


@every_attack
def test_reaches_targets(method, norm):
    model, x, y = linear_case(count=12)
    target = (y + 1) % 4
    result = jostle.attack(model, x, y, eps=5 * EPS[norm], norm=norm, method=method, target=target, budget=2000)
    assert (model(result.adversarial).argmax(1) == target).sum() >= 11


@every_attack
def test_the_seed_decides_the_result_and_the_batch_size_does_not(method, norm):
    model, x, y = linear_case(count=12)
    one, other, reseeded = (
        jostle.attack(model, x, y, eps=EPS[norm], norm=norm, method=method, budget=150, batch_size=size, seed=seed)
        for size, seed in ((5, 0), (500, 0), (500, 1))
    )
    assert torch.equal(one.adversarial, other.adversarial) and torch.equal(one.queries, other.queries)
    assert method == "descent" or not torch.equal(other.adversarial, reseeded.adversarial)  # its first step is exact


@every_attack
def test_inputs_wrong_from_the_start_come_back_unchanged(method, norm):
    model, x, y = linear_case(count=5)
    result = jostle.attack(model, x, (y + 1) % 4, eps=EPS[norm], norm=norm, method=method)
    assert result.success.all() and torch.equal(result.adversarial, x) and result.queries.max() <= 2


@every_attack
def test_eps_zero_returns_x_bit_for_bit(method, norm):
    model, x, y = linear_case(count=5)
    result = jostle.attack(model, x, y, eps=0, norm=norm, method=method)
    assert torch.equal(result.adversarial, x) and not result.success.any()


@every_attack
@pytest.mark.parametrize("fails", [False, True])
def test_model_and_generators_are_left_as_found(method, norm, fails):
    net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 3))
    net[1].eval()
    model, x = Recorder(net), torch.rand(10, 8)
    if fails:
        net.register_forward_hook(lambda *_: 1 / max(0, 3 - len(model.batches)) and None)
    flags, weights = [part.training for part in model.modules()], copy.deepcopy(net.state_dict())
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    try:
        jostle.attack(model, x, eps=1 if norm == "l0" else 1e-4, norm=norm, method=method, budget=300)
        assert not fails
    except jostle.ModelError:
        assert fails
    assert [part.training for part in model.modules()] == flags
    assert all(torch.equal(value, weights[name]) for name, value in net.state_dict().items())
    assert all(weight.grad is None for weight in net.parameters())
    assert torch.equal(torch.get_rng_state(), torch_state) and (np.random.get_state()[1] == numpy_state).all()


@every_attack
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_works_where_gradients_are_off(method, norm, mode):
    model, x, y = linear_case(count=6)
    with mode():
        assert jostle.attack(model, x.clone(), y, eps=5 * EPS[norm], norm=norm, method=method).success.all()


@every_attack
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("data_on", ["cpu", "cuda"])
def test_on_a_gpu(method, norm, data_on):
    model, x, y = linear_case(count=6)
    result = jostle.attack(model.cuda(), x.to(data_on), y, eps=5 * EPS[norm], norm=norm, method=method)
    assert result.adversarial.device.type == data_on
    assert (model(result.adversarial.cuda()).argmax(1).cpu() != y).all()
