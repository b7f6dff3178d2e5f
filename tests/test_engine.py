import math

import pytest
import torch
from helpers import Recorder, linear_case

import jostle
from jostle.streams import Streams


def streams(index, seed=0, stage="a"):
    return Streams(seed, stage, torch.tensor(index), torch.zeros(len(index), dtype=torch.long))


def test_a_stream_depends_on_its_input_alone():
    assert torch.equal(streams([3, 7, 9]).normal(50)[1], streams([7]).normal(50)[0])
    for other in (streams([8]), streams([7], seed=1), streams([7], stage="b")):
        assert not torch.equal(streams([7]).uniform(50), other.uniform(50))


@pytest.mark.parametrize("size", [3, 4])
def test_draws_for_several_steps_are_those_of_one_step_at_a_time(size):
    one_by_one = streams([3, 7])
    expected = torch.stack([one_by_one.uniform(size) for _ in range(5)], 1)
    assert torch.equal(streams([3, 7]).uniform_rows(5, size), expected)


def test_draws_have_the_right_distribution():
    random = streams(list(range(200)))
    for draws, variance in (
        (random.signs(1, 500)[:, 0], 1),
        (random.normal(500), 1),
        (random.uniform(500) - 0.5, 1 / 12),
    ):
        assert abs(draws.mean()) < 0.01 and draws.var() == pytest.approx(variance, rel=0.02)
        assert (torch.corrcoef(draws) - torch.eye(200)).abs().max() < 0.25


def test_small_cohorts_share_batches():
    """Inputs of this size go 85 to a cohort, so only packing can fill a batch of 256."""
    model, x, y = linear_case(shape=(3, 64, 64), count=300)
    recorder = Recorder(model)
    jostle.attack(recorder, x, y, eps=1e-4, method="square", budget=12, batch_size=256)
    sizes = torch.tensor([len(batch) for batch in recorder.batches])
    assert (sizes[sizes == 256].sum() / sizes.sum()) > 0.75


def test_a_model_that_writes_to_its_input_spoils_nothing():
    model, x, y = linear_case()
    before = x.clone()
    result = jostle.attack(lambda batch: model(batch.mul_(2) / 2), x, y, eps=0.05, budget=200)
    assert torch.equal(x, before) and result.success.any()
    assert torch.equal(model(result.adversarial).argmax(1) != y, result.success)


def test_nan_is_neither_a_success_nor_silent():
    model, x, y = linear_case(count=5)

    def only_clean(batch):
        known = (batch[:, None] == x).flatten(2).all(2).any(1, keepdim=True)
        return torch.where(known, model(batch), math.nan)

    with pytest.warns(UserWarning, match="NaN or infinity for 5 inputs"):
        result = jostle.attack(only_clean, x, y, eps=0.3, method="square", budget=20)
    assert not result.success.any() and (result.errors == 18).all() and torch.equal(result.adversarial, x)


def test_a_lucky_draw_is_no_success():
    def wrong_one_time_in_ten(batch):
        return torch.stack([torch.full((len(batch),), 0.9), torch.rand(len(batch))], 1)

    result = jostle.attack(wrong_one_time_in_ten, torch.rand(100, 4), 0, eps=0.1, budget=200)
    assert not result.success.any() and result.queries.max() <= 200


def test_a_random_model_is_still_broken():
    model, x, y = linear_case(count=20)
    result = jostle.attack(lambda batch: model(batch + 0.02 * torch.randn_like(batch)), x, y, eps=0.2, budget=1000)
    assert (result.success & (model(result.adversarial).argmax(1) != y)).sum() >= 18
