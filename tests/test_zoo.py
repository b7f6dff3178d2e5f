"""Public models, with verifier verdicts and a referee that counts from outside."""

import pytest
import torch
from helpers import causes

import jostle


@pytest.mark.parametrize("method", ["auto", "spsa", "square", "apgd"])
def test_queries_match_the_referee(zoo, referee, method):
    x, y = (t[:20] for t in zoo.data("mnist"))
    judge = referee(zoo.load("mnist_fc2"), x, y, 0.08)
    result = jostle.attack(judge, x, y, eps=0.08, method=method, budget=1000, batch_size=16)
    assert torch.equal(result.queries, judge.queries)
    assert judge.rows_out_of_range == 0 and judge.largest_batch <= 16
    assert result.success.sum() >= 10 and (judge.first_success[result.success] <= 1000).all()


@pytest.mark.parametrize("name", ["mnist_fc2", "mnist_fc4", "cifar10_resnet2b", "cifar10_resnet4b"])
@pytest.mark.parametrize("method", ["auto", "spsa", "square", "apgd"])
def test_no_proved_input_is_broken(zoo, name, method):
    truth = zoo.ground_truth(name)
    eps = torch.as_tensor(truth["eps"]).view(-1, 1, 1, 1)
    result = jostle.attack(zoo.load(name), truth["x"], truth["y"], eps=eps, method=method, budget=200)
    assert not result.success[truth["status"] == "robust"].any()
    assert (result.distance > 0).float().mean() > 0.5


@pytest.mark.parametrize(
    ("name", "proved", "published"), [("cifar10_cnn_a_adv", 97, 100), ("cifar10_cnn_a_mix4", 113, 115)]
)
def test_the_figure_lies_between_the_published_bounds(zoo, name, proved, published):
    report = jostle.evaluate(zoo.load(name), *zoo.data("cifar10_sdp"), eps=2 / 255)
    assert report.verdict == "consistent" and proved <= report.robust.sum() <= published


@pytest.mark.parametrize("name", ["mnist_fc2", "mnist_fc4"])
def test_the_evaluation_agrees_with_the_verifiers(zoo, name):
    truth = zoo.ground_truth(name)
    report = jostle.evaluate(
        zoo.load(name), truth["x"], truth["y"], eps=torch.as_tensor(truth["eps"]).view(-1, 1, 1, 1)
    )
    assert report.robust[truth["status"] == "robust"].all() and not report.robust[truth["status"] == "attackable"].any()


@pytest.mark.parametrize(
    ("defence", "cause"),
    [
        ("saturated", "saturated_scores"),
        ("detached", "zero_gradient"),
        ("shattered", "misleading_gradient"),
        ("reshaped", "shaped_scores"),
        ("labels_only", "labels_only"),
        ("jpeg", "no_gradient"),
    ],
)
def test_masking_defences(zoo, defences, defence, cause):
    model, (x, y) = zoo.load("cifar10_cnn_a_adv"), (part[:24] for part in zoo.data("cifar10"))
    plain, masked = (
        jostle.evaluate(one, x, y, eps=4 / 255, effort="quick")
        for one in (model, defences.Defended(model, getattr(defences, defence)))
    )
    assert masked.verdict == "masked" and cause in causes(masked) and masked.robust.sum() <= plain.robust.sum() + 1
