"""A sample stands for the whole data, and says which inputs it took."""

import pandas as pd
import pytest
import torch
from helpers import linear_case

import jostle
from jostle.problem.sample import stratified

MODEL, X, _ = linear_case(shape=(6,), count=40)
Y = MODEL(X).argmax(1)


def test_each_class_gets_its_share_and_each_input_the_same_chance():
    strata = torch.tensor([0] * 30 + [1] * 9 + [2])
    samples = torch.stack([stratified(strata, 10, seed) for seed in range(400)])
    for sample in samples:
        assert (
            len(sample.unique()) == 10
            and (strata[sample].bincount(minlength=3) - strata.bincount() / 4).abs().max() < 1
        )
    assert (samples.flatten().bincount() / 400 - 0.25).abs().max() < 0.08


def test_what_belongs_to_an_input_stays_with_it():
    eps = (torch.arange(40) % 2 * 0.9)[:, None]
    report = jostle.evaluate(MODEL, X, Y, eps=eps, limit=12, effort="quick")
    taken = report.settings["sample"]
    assert len(taken) == 12 and report.clean_accuracy == 1 and 0 < report.robust_accuracy < 1
    assert report.robust.tolist() == (eps[taken, 0] == 0).tolist()
    assert torch.equal(report.adversarial[report.robust], X[taken][report.robust])


def test_a_table_keeps_its_index_and_ranges_and_the_target_class_takes_no_place():
    frame = pd.DataFrame({"a": range(40), "b": 1.0}, index=range(100, 140))
    keywords = {"eps": "10%", "target": 0, "budget": 100, "features": {"columns": {"b": {"immutable": True}}}}
    labels = (frame.a >= 30).astype(int)
    report = jostle.evaluate(lambda rows: (rows.a.to_numpy() - 29.5)[:, None], frame, labels, limit=5, **keywords)
    taken = report.settings["sample"]
    assert len(taken) == 5 and min(taken) >= 30 and list(report.adversarial.index) == [100 + n for n in taken]
    assert report.robust.tolist() == [place >= 34 for place in taken]


def test_a_resume_notices_another_sample(tmp_path):
    alike = X[:1].expand(40, -1)  # so that the data's fingerprint cannot
    first = jostle.evaluate(MODEL, alike, eps=0, limit=5, out=tmp_path).settings["sample"]
    assert jostle.evaluate(MODEL, alike, eps=0, limit=5, out=tmp_path).settings["sample"] == first
    assert jostle.load(tmp_path).settings["sample"] == first
    for x, other in ((alike, {"limit": 5, "seed": 1}), (alike[:30], {"limit": 5}), (alike, {})):
        with pytest.raises(jostle.InputError, match="the sample"):
            jostle.evaluate(MODEL, x, eps=0, out=tmp_path, **other)


def test_a_limit_past_the_data_takes_all_and_one_of_nothing_is_refused():
    assert len(jostle.evaluate(MODEL, X, Y, eps=0, limit=500).robust) == 40
    with pytest.raises(jostle.InputError, match="limit"):
        jostle.evaluate(MODEL, X, Y, eps=0, limit=0)


def test_a_printed_example_says_where_its_input_is_in_the_whole_data():
    frame = pd.DataFrame({"a": range(40)})
    report = jostle.evaluate(lambda rows: (rows.a.to_numpy() - 29.5)[:, None], frame, eps=40, limit=3, budget=100)
    lines = [line for line in str(report).splitlines() if line.startswith("  Input")]
    assert len(lines) == 3
    for line, place in zip(lines, report.settings["sample"]):
        assert f"({place} in the data)" in line and f" a {place} to " in line
