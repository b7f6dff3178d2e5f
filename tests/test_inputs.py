"""Input as people really give it either works, with the right result, or is refused with the cause and the fix."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import Recorder, linear_case

import jostle

MODEL, X, Y = linear_case()
EPS = 0.02
POSSIBLE = MODEL.best_margins(X, Y, EPS).amax(1) > 0


def successes(model=MODEL, x=X, y=Y, **keywords):
    return torch.as_tensor(jostle.attack(model, x, y, **{"eps": EPS, "method": "apgd"} | keywords).success)


def test_the_case_has_both_outcomes():
    assert 10 < POSSIBLE.sum() < 35


@pytest.mark.parametrize(
    "form",
    [
        lambda z: z * 1000,
        lambda z: z + 1e6,
        lambda z: z.softmax(1),
        lambda z: (z * 10).softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: F.pad(z, (0, 1), value=-math.inf),
        lambda z: (z, z * 0),
        lambda z: (z.sum(), z),
        lambda z: [z, z * 0],
        lambda z: {"features": z * 0, "logits": z},
        lambda z: {"head": z},
        lambda z: SimpleNamespace(logits=z),
        lambda z: z[:, :, None, None],
        lambda z: z.squeeze(),
    ],
)
def test_output_forms(form):
    assert torch.equal(successes(lambda x: form(MODEL(x))), POSSIBLE)


@pytest.mark.parametrize(
    "form", [lambda z: z, lambda z: z[:, None], lambda z: z.sigmoid(), lambda z: z.sigmoid()[:, None]]
)
def test_one_output_for_two_classes(form):
    model, x, y = linear_case(classes=2)
    found = successes(lambda batch: form(model(batch).diff()[:, 0]), x, y)
    assert torch.equal(found, model.best_margins(x, y, EPS).amax(1) > 0)


def test_a_lone_logit_between_0_and_1_is_not_taken_for_a_probability():
    result = jostle.attack(lambda x: 10 * x.sum(1) - 9.7, torch.full((1, 2), 0.5), [1], eps=0.001, budget=50)
    assert not result.success.any()


@pytest.mark.parametrize(
    "labels", [None, Y.tolist(), Y.numpy(), Y.int(), Y.byte(), Y.float(), Y[:, None], F.one_hot(Y)]
)
def test_label_forms(labels):
    assert torch.equal(successes(y=labels), POSSIBLE)


def test_a_callable_gets_arrays_and_gives_them_back():
    def model(batch):
        assert isinstance(batch, np.ndarray) and batch.dtype == np.float32
        return MODEL(torch.from_numpy(batch)).numpy()

    x = X.numpy()[::-1]
    result = jostle.attack(model, x, eps=0.3)
    assert isinstance(result.adversarial, np.ndarray) and result.adversarial.dtype == np.float32
    assert (model(result.adversarial).argmax(1) != model(x.copy()).argmax(1)).all()
    with pytest.raises(jostle.InputError, match="needs a gradient"):
        jostle.attack(model, x, eps=0.3, method="apgd")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_data_in_another_precision_than_the_module(digits, dtype):
    model, x, y = digits
    result = jostle.attack(model, x.to(dtype), y, eps=0.3, method="apgd")
    assert result.adversarial.dtype == dtype and (model(result.adversarial.float()).argmax(1) != y).all()


def test_standardised_data_keeps_eps_in_pixel_units():
    mean, std = torch.tensor([0.49, 0.48, 0.45]).view(3, 1, 1), torch.tensor([0.2, 0.25, 0.3]).view(3, 1, 1)
    x = X.clone()
    x[:, :, 0, 0] = 0  # comes back as -3e-8
    y = MODEL(x).argmax(1)
    result = jostle.attack(
        lambda z: MODEL(z * std + mean), (x - mean) / std, y, eps=EPS, method="apgd",
        mean=mean.flatten().tolist(), std=std.flatten().double().numpy(),
    )  # fmt: skip
    assert torch.equal(result.success, MODEL.best_margins(x, y, EPS).amax(1) > 0)
    assert (result.adversarial * std + mean - x).abs().max() == pytest.approx(EPS, abs=1e-6)
    assert result.distance.max() <= EPS


def test_eps_for_each_input():
    eps = torch.where(torch.arange(40) % 2 == 0, EPS, 0.0).view(-1, 1, 1, 1)
    assert torch.equal(successes(eps=eps), POSSIBLE & (eps.flatten() > 0))


def test_levels_keeps_every_query_on_the_grid():
    x, model = (X * 255).round() / 255, Recorder(MODEL)
    result = jostle.attack(model, x, eps=8 / 255, levels=256, method="spsa", budget=500)
    assert torch.equal((model.rows * 255).round() / 255, model.rows)
    assert ((result.adversarial - x) * 255).round().abs().max() == 8


def test_infinity_asks_for_the_whole_range():
    assert successes(eps=math.inf).all()


def test_no_inputs():
    assert jostle.attack(MODEL, X[:0], Y[:0], eps=EPS).adversarial.shape == X[:0].shape


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"x": X * 4 - 2}, "outside bounds.*mean= and std=.*bounds="),
        ({"x": X * 255, "eps": 0.5}, "outside bounds"),
        ({"x": X * math.nan}, "NaN"),
        ({"x": X.long()}, "dtype.*Convert"),
        ({"x": X[0]}, "batch axis"),
        ({"x": (X * 255).byte(), "eps": 8 / 255}, "did you mean 8"),
        ({"eps": 8}, "8/255"),
        ({"eps": -0.1}, "0 or more"),
        ({"eps": math.nan}, "NaN"),
        ({"eps": torch.full((40,), 0.1)}, r"\(40, 1, 1, 1\)"),
        ({"y": Y - 10}, "negative"),
        ({"y": Y + 10}, "model has 4 classes"),
        ({"y": Y + 0.5}, "fractions"),
        ({"y": Y[:3]}, "3 entries"),
        ({"target": Y}, "target equals y"),
        ({"bounds": (1, 0)}, "lowest"),
        ({"mask": False}, "false everywhere"),
        ({"mean": [0.5], "std": [0]}, "above 0"),
        ({"mean": [0.5]}, "both"),
        ({"mean": 0.5, "std": 0.25}, "like raw data"),
        ({"budget": 0}, "budget"),
        ({"batch_size": 0}, "batch_size"),
        ({"method": "sqare"}, "square"),
        ({"norm": "l7"}, "linf"),
        ({"model": lambda x: {"a": MODEL(x), "b": MODEL(x)}}, "keys"),
        ({"model": lambda x: MODEL(x)[:2]}, "one row"),
        ({"model": torch.nn.Linear}, "Pass a module"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(jostle.InputError, match=message):
        successes(**keywords)


def test_model_faults_are_named(digits):
    with pytest.raises(jostle.ModelError, match="NaN or infinity for every"):
        successes(lambda x: MODEL(x) * math.nan)
    with pytest.raises(jostle.ModelError, match="x / 255"):
        successes(digits[0], (digits[1] * 255).byte(), None, eps=8, bounds=(0, 255))
