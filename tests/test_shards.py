"""Evidence is pooled over shards, and every kind of run resumes."""

import pytest
import torch
import torch.nn.functional as F
from helpers import Failing, causes, linear_case

import jostle
from jostle.evaluation.diagnostics import trust
from jostle.evaluation.diagnostics.labels_only import Grading
from jostle.evaluation.diagnostics.no_gradient import MissingGradient
from jostle.evaluation.diagnostics.random_outputs import FinalDraws, Randomness
from jostle.evaluation.measurements import Measurements, pool
from jostle.evaluation.tally import Tally

MODEL, X, Y = linear_case(shape=(12,), count=256)
X = 0.1 + 0.8 * X
Y, EPS = MODEL(X).argmax(1), 0.03


def test_each_measurement_is_pooled_in_its_own_way():
    def measured(*parts):
        return Measurements({type(part).__name__: part for part in parts})

    one = measured(Randomness({0: 1.0}), Grading(2), Tally({"a": {0}}), FinalDraws(64), MissingGradient("none"))
    other = measured(Randomness({9: 2.0}), Grading(3, graded=True), Tally({"a": {9}, "b": set()}), FinalDraws(64))
    assert pool([one, other]) == measured(
        Randomness({0: 1.0, 9: 2.0}),
        Grading(5, graded=True),
        Tally({"a": {0, 9}, "b": set()}),
        FinalDraws(64),
        MissingGradient("none"),
    )
    assert one[Randomness].drift == {0: 1.0} and one[Tally].wins == {"a": {0}}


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
def test_resumes_to_the_result_of_an_unbroken_run(model, cause, share, tmp_path, tmp_path_factory):
    settings = {"x": X[:140], "y": Y[:140], "eps": EPS, "effort": "quick", "budget": 400}
    whole, rest = Failing(model), Failing(model)
    expected = jostle.evaluate(whole, out=tmp_path_factory.mktemp("whole"), **settings)
    with pytest.raises(KeyboardInterrupt):
        jostle.evaluate(Failing(model, share * whole.rows, KeyboardInterrupt), out=tmp_path, **settings)
    report = jostle.evaluate(rest, out=tmp_path, **settings)
    assert cause in causes(report) and report.json() == expected.json()
    assert torch.equal(report.adversarial, expected.adversarial) and rest.rows < (1.3 - share) * whole.rows
