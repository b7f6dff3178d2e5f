"""What is searched in a table is what was asked for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from table_helpers import ODD, ROWS, WAVE, cycled, encoding_pipeline, evaluate, fit, limits

import jostle
from jostle.domains.tables.columns.limits import ColumnLimits
from jostle.domains.tables.features import starting_file

MIXED = pd.DataFrame({"count": cycled(*range(8)), "size": cycled(0.5, 2.5), "job": cycled("cook", "clerk", "pilot")})


@pytest.mark.parametrize("dtype", ["int64", "uint8", "Int64", "float64", "bool"])
def test_a_flag_flips_at_any_share(dtype):
    table = pd.DataFrame({"wave": WAVE, "flag": ODD, "y": ODD}).astype({"flag": dtype})
    report = evaluate(fit(DecisionTreeClassifier(), table), table, eps="1%")
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0)


def test_whole_numbers_move_beside_an_empty_cell():
    table = pd.DataFrame({"count": cycled(None, 3, 4, dtype="Int64"), "y": cycled(0, 0, 1)})
    asked = []

    def model(rows):
        asked.append(rows)
        return rows[["count"]].fillna(0).to_numpy() - 3.5

    assert evaluate(model, table, eps=1).robust.tolist() == table["count"].isna().tolist()
    assert set(pd.concat(asked)["count"].dropna()) == {3, 4}


def test_each_column_says_what_was_searched():
    features = {"columns": {"size": {"eps": 0.25, "bounds": [0, 9], "increase_only": True}}}
    assert list(limits(MIXED, "20%", features=features).values()) == [
        ColumnLimits("count", "whole number", False, 2, "20% of the bounds, rounded up", (0, 7), "data", None, False),
        ColumnLimits("size", "number", False, 0.25, "its own eps", (0, 9), "features", None, True),
        ColumnLimits("job", "category", False, None, "any category", None, "data", 3, False),
    ]


def test_a_share_that_is_whole_is_not_rounded_up_by_float_error():
    assert limits(pd.DataFrame({"count": [0, 100]}), "7%")["count"].radius == 7


@pytest.mark.parametrize(
    ("value", "eps", "bounds"), [(0, "10%", (0, 1)), (1.0, "10%", (0, 1)), (7, "10%", (6, 8)), (0.5, 2, (-1.5, 2.5))]
)
def test_a_constant_column_has_room(value, eps, bounds):
    column = limits(MIXED.assign(same=value), eps)["same"]
    assert (column.fixed, column.bounds) == (False, bounds)


def test_a_column_that_cannot_change_is_named():
    report = evaluate(lambda rows: rows[["size"]].to_numpy() - 1, MIXED.assign(job="cook"), label=None, eps="5%")
    assert "'job' could not change: only one category is known" in " ".join(report.notes)


def test_many_categories_move_also_under_a_generated_file(tmp_path):
    table = pd.DataFrame({"wave": np.tile(WAVE, 3), "town": [f"t{n}" for n in range(72)], "y": np.tile(ODD, 3)})
    (tmp_path / "f.toml").write_text(starting_file(table.drop(columns="y")))
    report = evaluate(fit(encoding_pipeline("town"), table), table, features=tmp_path / "f.toml")
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0)


def test_a_text_pipeline():
    table = pd.DataFrame({"text": [f"{('good', 'bad')[n % 2]} film {n}" for n in range(60)], "y": np.arange(60) % 2})
    report = evaluate(make_pipeline(CountVectorizer(), MultinomialNB()).fit(table.text, table.y), table, eps="1%")
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0)


@pytest.mark.parametrize("values", [("cook", "clerk", "pilot"), (10, 40, 70)])
def test_a_category_that_only_the_model_knows_is_reached(values):
    table = pd.DataFrame({"wave": WAVE, "job": cycled(*values), "y": cycled(0, 0, 1)})
    model = fit(encoding_pipeline("job"), table)
    result = jostle.attack(model, table[table.y == 0], label="y", eps="1%", budget=100)
    assert result.success.all() and set(result.adversarial.job) == {values[2]}


def test_numbers_between_the_models_categories_are_refused():
    table = pd.DataFrame({"code": cycled(10, 40), "y": ODD})
    with pytest.raises(jostle.InputError, match="categorical = true"):
        evaluate(fit(encoding_pipeline("code"), table), table, features={"columns": {"code": {"eps": 2}}})


def test_eps_replaces_the_files_default():
    features = {"defaults": {"eps": "10%"}}
    assert limits(MIXED, features=features)["size"].radius == pytest.approx(0.2)
    assert limits(MIXED, "50%", features=features)["size"].radius == 1


@pytest.mark.parametrize("zero", [0, "0%"])
def test_an_eps_of_zero_fixes_its_columns(zero):
    table = pd.DataFrame({"wave": WAVE, "job": cycled("a", "b"), "y": ODD})
    model = fit(encoding_pipeline("job"), table)
    assert evaluate(model, table, eps=zero).robust_accuracy == 1
    assert evaluate(model, table, eps="1%", features={"columns": {"job": {"eps": zero}}}).robust_accuracy == 1
    assert evaluate(model, table, radii=[zero, "1%" if zero else 0.01]).robust_accuracy == 0


def test_features_for_a_column_that_the_model_ignores_are_noted():
    table = pd.DataFrame({"wave": WAVE, "y": ODD})
    model, features = fit(DecisionTreeClassifier(), table), {"columns": {"id": {"eps": 1}}}
    assert "['id']" in " ".join(evaluate(model, table.assign(id=range(ROWS)), eps="1%", features=features).notes)


@pytest.mark.parametrize(
    ("eps", "features", "message"),
    [
        (0.5, None, "'count' holds whole numbers.*less than one step"),
        ("5%", {"columns": {"count": {"eps": 0.9}}}, "less than one step"),
        ("5%", {"columns": {"count": {"eps": 1}, "size": {"immutable": True}}}, "take effect on no column"),
        ("5%", {"columns": {"job": {"eps": 1}}}, "'job' is given eps"),
        ("5%", {"columns": {"job": {"integer": True}}}, "'job' is given integer"),
        ("5%", {"columns": {"job": {"categorical": []}}}, "a list of values"),
        ("5%", {"columns": {"size": {"bounds": [0, float("inf")]}}}, "infinite bounds"),
        ("5%", {"columns": {"size": {"eps": 1}, "Size": {"eps": 2}}}, "two entries"),
        (None, {"defaults": {"immutable": True}, "columns": {"size": {"eps": 1}}}, "its eps would have no effect"),
        (None, {"defaults": {"eps": 0}}, "No column can change"),
        (-1, None, "0 or more"),
    ],
)
def test_a_setting_that_cannot_take_effect(eps, features, message):
    with pytest.raises(jostle.InputError, match=message):
        limits(MIXED, eps, features=features)


def test_a_share_of_no_range():
    with pytest.raises(jostle.InputError, match=r"'same' is always 0\.5"):
        limits(MIXED.assign(same=0.5), "10%")
