"""Public models, with verifier verdicts and a referee that counts from outside."""

import pytest
import torch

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
