"""The caller's torch settings reach the model and not the search. Checkpointing and full memory are ordinary too."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from helpers import Around
from torch.utils.checkpoint import checkpoint

import jostle

QUICK = {"effort": "quick", "budget": 150}


@pytest.fixture(scope="module")
def case(digits):
    net, x, y = digits
    return net, x[:6], y[:6]


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


SETTINGS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "float64": lambda: default_dtype(torch.float64),
    "bfloat16": lambda: default_dtype(torch.bfloat16),
    "default device": lambda: default_device("meta"),
    "device block": lambda: torch.device("meta"),
}


def settings_now():
    return torch.is_autocast_enabled("cpu"), torch.get_default_dtype(), torch.empty(0).device


class Unmoved:
    """Notes the settings that it is called under, and answers the same under all of them."""

    def __init__(self, net):
        self.net, self.seen = net, set()

    def __call__(self, batch):
        self.seen.add(settings_now())
        with torch.autocast("cpu", enabled=False):
            return self.net(batch)


def every_result(model, x, y, folder):
    report = jostle.evaluate(model, x, y, eps=0.1, out=folder, **QUICK)
    loaded = jostle.load(folder)
    assert jostle.verify(folder, model).passed and jostle.compare(folder, report).passed and loaded.html()
    results = [report.adversarial, loaded.adversarial, jostle.attack(model, x, y, norm="l2", budget=40).distance]
    torch.manual_seed(0)
    targeted = jostle.PGDL2(model, steps=2)
    targeted.set_mode_targeted_random(quiet=True)
    both = jostle.MultiAttack([jostle.FGSM(model, 0.05), jostle.APGD(model, eps=0.1, steps=3)])
    drop_ins = [targeted, both, jostle.Square(model, n_queries=5), jostle.SPSA(model, nb_iter=1, nb_sample=2)]
    return results + [attack(x, y) for attack in drop_ins]


@pytest.fixture(scope="module")
def usual(case, tmp_path_factory):
    net, x, y = case
    return every_result(Unmoved(net), x, y, tmp_path_factory.mktemp("usual"))


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_reach_the_model_and_nothing_else(case, usual, name, tmp_path):
    net, x, y = case
    model = Unmoved(net)
    with SETTINGS[name]():
        before = settings_now()
        results = every_result(model, x, y, tmp_path)
        assert settings_now() == before
    assert model.seen == {before}
    for found, expected in zip(results, usual):
        assert found.dtype == expected.dtype and torch.equal(found, expected)


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_come_back_after_an_error(case, name):
    _, x, y = case
    with SETTINGS[name]():
        before = settings_now()
        with pytest.raises(jostle.ModelError):
            jostle.attack(lambda batch: 1 / 0, x, y, eps=0.1)
        assert settings_now() == before


def test_threads_share_another_default_dtype(case):
    net, x, y = case
    model = Unmoved(net)
    with default_dtype(torch.float64), ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: jostle.attack(model, x, y, eps=0.01, budget=20), range(3)))
        assert model.seen == {settings_now()} and torch.get_default_dtype() == torch.float64


def test_training_goes_on_in_the_same_autocast_block(case):
    net, x, y = case
    net = copy.deepcopy(net).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        loss = net(jostle.Square(net, n_queries=2)(x, y)).sum()
    loss.backward()
    assert all(weights.grad is not None for weights in net.parameters())


def with_nested_checkpoints(net, x):
    def middle(values):
        return checkpoint(net[1:3], values, use_reentrant=True) * 1

    return net[3](checkpoint(middle, x.flatten(1), use_reentrant=True))


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_reentrant_checkpoints_give_their_gradient_and_keep_none(case):
    plain, x, y = case
    net = copy.deepcopy(plain).requires_grad_()
    net.zero_grad()
    net[1].bias.grad = torch.ones(64)
    model = Around(net, with_nested_checkpoints)
    assert torch.equal(jostle.FGSM(model)(x, y), jostle.FGSM(plain)(x, y))
    report = jostle.evaluate(lambda batch: model(batch), x, y, eps=0.1, effort="quick")
    assert report.verdict == "consistent" and report.pgd_accuracy < report.clean_accuracy
    assert (net[1].bias.grad == 1).all() and sum(weights.grad is not None for weights in net.parameters()) == 1
    model(x.clone().requires_grad_()).sum().backward()
    assert all(weights.grad is not None for weights in net.parameters())


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED."),
        RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("Unable to find a valid cuDNN algorithm to run convolution"),
        RuntimeError("FIND was unable to find an engine to execute this computation"),
        Exception("OOM when allocating tensor with shape[6,64]"),
    ],
    ids=lambda error: str(error)[:40],
)
def test_other_words_for_full_memory_halve_the_batch(case, error):
    net, x, y = case

    def fitting(rows):
        def model(batch):
            if len(batch) > rows:
                raise error
            return net(batch)

        return model

    assert jostle.attack(fitting(2), x, y, eps=0.5, method="pgd", budget=20).success.all()
    with pytest.raises(jostle.ModelError, match="batch of one input"):
        jostle.attack(fitting(0), x, y, eps=0.5)
