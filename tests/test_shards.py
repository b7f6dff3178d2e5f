"""Evidence is pooled over shards, and every kind of run resumes."""

import pytest
import torch
import torch.nn.functional as F
from helpers import Failing, causes, linear_case

import jostle
from jostle.evaluation.diagnostics import trust
from jostle.evaluation.measurements import Measurements, pool

MODEL, X, Y = linear_case(shape=(12,), count=256)
X = 0.1 + 0.8 * X
Y, EPS = MODEL(X).argmax(1), 0.03


def test_each_measurement_is_pooled_in_its_own_way():
    one = Measurements(drift={0: 1.0}, replies=2, wins={"a": {0}}, final_draws=64, no_gradient="none")
    other = Measurements(drift={9: 2.0}, replies=3, wins={"a": {9}, "b": set()}, final_draws=64, graded=True)
    assert pool([one, other]) == Measurements(
        drift={0: 1.0, 9: 2.0},
        replies=5,
        wins={"a": {0, 9}, "b": set()},
        final_draws=64,
        no_gradient="none",
        graded=True,
    )
    assert one.drift == {0: 1.0} and one.wins == {"a": {0}}
    with pytest.raises(AttributeError):
        one.drfit = {}


def test_masking_that_only_shows_across_shards(monkeypatch):
    """The gradient is zero all over the first shard. In the second it fails only away from a few inputs."""
    owners = X.clone()
    for check in ("predicts_the_scores", "predicts_the_decisions"):  # A trusted gradient would spare the search.
        monkeypatch.setattr(trust, check, lambda *_: False)

    def model(x):
        distance, owner = torch.cdist(x.detach(), owners, p=torch.inf).min(1)
        hidden = (owner < 128) | ((distance > EPS / 2) & (owner % 8 == 0))
        return F.linear(torch.where(hidden[:, None], x.detach(), x).double() - 0.5, MODEL.weight)

    report = jostle.evaluate(model, X, Y, eps=EPS, effort="quick", budget=600)
    alone = jostle.evaluate(model, X[128:], Y[128:], eps=EPS, effort="quick", budget=600)
    assert "zero_gradient" in causes(report) and "zero_gradient" not in causes(alone)
    assert torch.equal(report.robust, MODEL.best_margins(X, Y, EPS).amax(1) <= 0)
    survivors = report.robust[128:]
    assert report.queries[128:][survivors].min() > 400 > alone.queries[survivors].median()


@pytest.mark.parametrize("share", [0.3, 0.8])
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda x: MODEL(x.detach()).argmax(1), "labels_only"),
        (lambda x: MODEL(x + torch.randn_like(x) / 99), "random_outputs"),
    ],
    ids=["masked", "random"],
)
def test_resumes_to_the_result_of_an_unbroken_run(model, cause, share, tmp_path):
    settings = {"x": X[:140], "y": Y[:140], "eps": EPS, "effort": "quick", "budget": 400}
    whole, rest = Failing(model), Failing(model)
    expected = jostle.evaluate(whole, **settings)
    with pytest.raises(KeyboardInterrupt):
        jostle.evaluate(Failing(model, share * whole.rows, KeyboardInterrupt), out=tmp_path, **settings)
    report = jostle.evaluate(rest, out=tmp_path, **settings)
    assert cause in causes(report) and report.json() == expected.json()
    assert torch.equal(report.adversarial, expected.adversarial) and rest.rows < (1.3 - share) * whole.rows
