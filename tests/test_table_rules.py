"""Constraints between a table's columns: their language, their meaning, and what a run says of them."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import jostle
from jostle.cli import main
from jostle.domains.build import build_problem
from jostle.domains.tables.features import read_features
from jostle.problem.options import Options
from jostle.spec.keywords import ThreatOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot count as robust")

ORDERS = pd.DataFrame(
    {
        "amount": [412, 300, 500, 420],
        "fee": [10, 20, 30, 10],
        "total": [422, 320, 530, 430],
        "channel_web": [True, True, False, True],
        "channel_pos": [False, False, True, False],
        "y": [0, 0, 0, 0],
    }
)
LIMITS = {
    "max_changed": 2,
    "one_hot": [["channel_web", "channel_pos"]],
    "rules": ["fee * 10 <= amount"],
    "columns": {"amount": {"eps": 23, "decrease_only": True}, "fee": {"eps": 0}, "total": {"computed": "amount + fee"}},
}


def flags_small_orders(rows):
    fooled = ((rows.total <= 399) & (rows.amount > 350) & rows.channel_pos).to_numpy(float)
    return np.column_stack([1.5 - fooled, fooled]) / 1.5


def region(table, **features):
    options = Options(threat=ThreatOptions(radii=["100%"], features=features))
    problem = build_problem(lambda rows: np.zeros((len(rows), 2)), table, None, options)
    return problem.threats[0].around(problem.source.read(0, len(table)), torch.arange(len(table)))


CELLS = pd.DataFrame(
    {
        "a": [0.1, 4, np.nan],
        "b b": [0.2, 0, 1],
        "class": ["x`", "y", None],
        "other": ["y", "y", "z"],
        "on": [True, False, True],
    }
)


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ("a +\u00a0`b b`\n== 0.3", [True, False, True]),
        ("not a + B_B <= 0.3", [False, True, True]),
        ("a / `b b` < 1", [True, False, True]),
        ("not (a / `b b` < 1)", [False, False, True]),
        ("`b b` == 0 or a / `b b` > 1", [False, True, True]),
        ("not 0 < `b b` < 1", [False, True, True]),
        ("`class` == 'x`'", [True, False, True]),
        ("`class` != other", [True, False, True]),
        ("other not in ['z'] and not on", [False, True, False]),
        ("(a > 1) + on + (other == 'z') == 1", [True, True, True]),
        ("max(round(a * 17), 2 ** 2 // 3 % 5, abs(-`b b`)) == (2 if on else 1)", [True, False, True]),
    ],
)
def test_what_a_rule_means(rule, holds):
    assert (~region(CELLS, rules=[rule]).breaks_constraints()).tolist() == holds


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ({"rules": ["print('ran') == a"]}, "Call, which is not allowed"),
        ({"rules": ["a.real > 0"]}, "Attribute, which is not allowed"),
        ({"rules": ["b b > 0"]}, "backticks"),
        ({"rules": ["'b b' > 0"]}, "backticks"),
        ({"rules": ["a = 1"]}, "== for equality"),
        ({"rules": ["a + 1"]}, "compares nothing"),
        ({"rules": ["1 < 2"]}, "names no column"),
        ({"rules": ["othr == 'y'"]}, "Did you mean 'other'"),
        ({"rules": ["other == 'q'"]}, "no category of 'other'"),
        ({"rules": ["other < 3"]}, "is text"),
        ({"rules": ["a < 1e999"]}, "not allowed"),
        ({"rules": ["-" * 3000 + "a > 0"]}, "deep|cannot be read"),
        ({"rules": ["a+" * 700 + "a > 0"]}, "600 parts"),
        ({"rules": ["a > 0" + " " * 4000]}, "4,000 characters"),
        ({"rules": "a > 0"}, "list of texts"),
        ({"max_changed": 0}, "from 1 up"),
        ({"max_changed": True}, "from 1 up"),
        ({"one_hot": ["a", "on"]}, "lists of two or more"),
        ({"one_hot": [["a", "on"]]}, "must take 0 and 1"),
        ({"one_hot": [["on", "on"]]}, "twice"),
        ({"columns": {"a": {"rules": []}}}, "above the first"),
        ({"columns": {"a": {"computed": "`b b`"}, "b b": {"computed": "a"}}}, "computed from itself"),
        ({"columns": {"a": {"computed": "`b b`", "eps": 1}}}, "eps would have no effect"),
        ({"columns": {"a": {"increase_only": True, "decrease_only": True}}}, "Keep one"),
    ],
)
def test_refusals_name_the_cause(features, cause):
    with pytest.raises(jostle.InputError, match=cause):
        region(CELLS, **features)


def test_continuous_rows_are_mended_and_not_given_up():
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 200))
    table = pd.DataFrame({"a": a, "b": b, "sum": a + b, "ratio": a / b, "c": np.where(a > 1.8, np.nan, a - 0.5)})
    allowed = region(table, rules=["a + b == sum", "c < a", "ratio <= 2"], columns={"ratio": {"computed": "a / b"}})
    noise = torch.from_numpy(np.random.default_rng(1).normal(size=table.shape))
    points = allowed.project(allowed.clean + 0.2 * noise)
    a, b, total, ratio, c = allowed.cells(points).T
    assert np.allclose(a + b, total, rtol=1e-13) and not (c >= a).any() and (ratio == a / b).all()
    assert (np.isnan(c) == table.c.isna()).all() and (a != table.a).mean() > 0.9
    assert torch.equal(allowed.project(points), points) and allowed.contains(points).all()
    box = allowed.enclosing_box()
    assert ((box.low <= points) & (points <= box.high)).all()


def test_a_run_says_what_changed_and_keeps_its_constraints(tmp_path):
    def run(**changed):
        return jostle.evaluate(flags_small_orders, ORDERS, label="y", features=LIMITS | changed, out=tmp_path)

    report = run()
    assert report.changes == {0: "amount 412 to 389, channel web to pos (and so total 422 to 399)"}
    assert report.proved.tolist() == [False, True, True, True]
    for form in (repr(report), report.html().replace("&lt;", "<")):
        assert all(words in form for words in (report.changes[0], "at most 2 changed", "fee * 10 <= amount"))
    assert jostle.load(tmp_path).changes == run().changes == report.changes
    assert jostle.verify(tmp_path, flags_small_orders).confirmed == [0]
    for changed in ({"max_changed": 3}, {"rules": ["fee * 9 <= amount"]}):
        with pytest.raises(jostle.InputError, match="constraints"):
            run(**changed)

    strict = tmp_path / "strict"
    jostle.evaluate(flags_small_orders, ORDERS, label="y", features=LIMITS | {"max_changed": 1}, out=strict)
    (strict / "shards/threat-0.safetensors").replace(tmp_path / "shards/threat-0.safetensors")
    assert jostle.verify(tmp_path, flags_small_orders).outside_threat == [0]


def test_a_row_that_breaks_a_rule_is_named_by_its_line_and_is_not_robust(tmp_path):
    path = tmp_path / "orders.csv"
    path.write_text("Orders\n" + ORDERS.to_csv(index=False).replace("\n300,20,320", "\n\n300,90,390"))
    with pytest.warns(UserWarning, match='"fee \\* 10 <= amount" in line 5'):
        report = jostle.evaluate(flags_small_orders, path, label="y", features=LIMITS)
    assert report.robust.tolist() == [False, False, True, True] and report.clean_accuracy == 1
    assert any("line 5" in note for note in report.notes)


def test_a_candidate_that_breaks_a_constraint_is_not_counted():
    found = ORDERS.assign(amount=[389, 300, 500, 397], total=399, channel_web=False, channel_pos=True)
    report = jostle.evaluate(flags_small_orders, ORDERS, label="y", features=LIMITS, candidates=found)
    assert report.broken_by["candidates"] == 1
    assert [one.inputs for one in report.findings if one.cause == "candidates_outside"] == [[1, 2, 3]]


def test_enumeration_needs_the_budget_and_a_repeatable_model():
    def noisy(rows):
        return flags_small_orders(rows) + np.random.default_rng(next(seeds)).uniform(0, 0.01, (len(rows), 2))

    seeds = iter(range(10**6))
    assert not jostle.evaluate(noisy, ORDERS[2:], label="y", features=LIMITS, budget=120).proved.any()
    assert not jostle.evaluate(flags_small_orders, ORDERS, label="y", features=LIMITS, budget=40).proved[2:].any()


def test_rows_without_room_are_pointed_out():
    features = {"max_changed": 1, "rules": ["amount + fee == total"]}
    table = ORDERS.drop(columns=["channel_web", "channel_pos"])
    report = jostle.evaluate(lambda rows: np.tile([1.0, 0], (len(rows), 1)), table, label="y", eps=2, features=features)
    assert [one.inputs for one in report.findings if one.cause == "no_room"] == [[0, 1, 2, 3]]


def test_gradients_find_the_few_columns_that_matter():
    model = torch.nn.Linear(200, 2)
    with torch.no_grad():
        model.weight.zero_()[1, [7, 90, 150]] = 1
        model.bias.copy_(torch.tensor([2.9, 0]))
    table = pd.DataFrame(np.zeros((3, 200))).add_prefix("c")
    features = {"max_changed": 3, "defaults": {"eps": 1, "bounds": [-1, 1]}}
    report = jostle.evaluate(model, table, np.zeros(3, int), features=features, budget=40)
    assert report.broken_by["gradient"] == 3 and report.changes[0] == "c7 0 to 1, c90 0 to 1, c150 0 to 1"


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), LogisticRegression(C=1e4)])
@pytest.mark.parametrize(("cap", "robust"), [(1, True), (2, False)])
def test_the_solver_pays_for_a_strict_rule_on_a_continuous_column(model, cap, robust):
    table = pd.DataFrame({"ip": [0, 1, 0, 1], "digits": [0, 0.5, 0.5, 0.25]})
    features = {"max_changed": cap, "rules": ["ip == 0 or digits > 0"]}
    report = jostle.evaluate(model.fit(table, table.ip), table, table.ip, eps="100%", features=features)
    assert report.proved[0] == report.robust[0] == robust
    assert "scores" not in report.broken_by


def test_the_starting_file_spots_one_hot_groups(tmp_path):
    plans = pd.get_dummies(pd.Series(["a", "b", "c", "a"]), dtype=int)
    table = pd.concat([ORDERS.assign(member=[1, 1, 0, 1]), plans], axis=1).assign(channel_app=False)
    table.to_csv(tmp_path / "t.csv", index=False)
    main(["features", str(tmp_path / "t.csv"), "--label", "y", "--out", str(tmp_path / "f.toml")])
    groups = read_features(tmp_path / "f.toml", list(table), list(table)).one_hot
    assert groups == [["channel_web", "channel_pos", "channel_app"], ["a", "b", "c"]]
    report = jostle.evaluate(flags_small_orders, tmp_path / "t.csv", label="y", features=tmp_path / "f.toml", budget=30)
    assert report.threat[0]["one_hot"] == groups
