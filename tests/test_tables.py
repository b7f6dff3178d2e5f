"""Tables: constraints by column name, trees whose exact answer is known, and files as people save them."""

import csv

import numpy as np
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import jostle
from jostle.domains.tables.files.reading import read_table

CANCER = load_breast_cancer(as_frame=True)
TRAIN, TEST = CANCER.data[::2], CANCER.data[1::2][:120]
FEATURES = {
    "defaults": {"eps": "15%"},
    "columns": {
        "Age": {"eps": 3, "increase_only": True},
        "income": {"bounds": [0, 200]},
        "debt": {"immutable": True},
    },
}


def exactly_robust(tree, x, y, low, high):
    """An input is robust unless its box meets a leaf of another class."""
    nodes, robust = tree.tree_, np.ones(len(x), bool)

    def descend(node, low, high):
        if nodes.children_left[node] < 0:
            robust[(low <= high).all(1) & (y != nodes.value[node].argmax())] = False
            return
        column = np.arange(x.shape[1]) == nodes.feature[node]
        descend(nodes.children_left[node], low, np.where(column, np.minimum(high, nodes.threshold[node]), high))
        descend(nodes.children_right[node], np.where(column, np.maximum(low, nodes.threshold[node] + 1e-9), low), high)

    descend(0, low, high)
    return robust


@pytest.mark.parametrize("share", [0.03, 0.1])
def test_a_single_tree_gets_its_exact_figure(share):
    tree, y = DecisionTreeClassifier(random_state=0).fit(TRAIN, CANCER.target[::2]), CANCER.target[TEST.index]
    x, reach = TEST.to_numpy(), share * np.ptp(TEST.to_numpy(), axis=0)
    exact = exactly_robust(tree, x, y.to_numpy(), np.maximum(x - reach, x.min(0)), np.minimum(x + reach, x.max(0)))
    report = jostle.evaluate(tree, TEST, y, eps=f"{100 * share}%", budget=1500)
    assert 5 < exact.sum() < 110 and (report.robust == exact).all()
    assert report.adversarial.index.equals(TEST.index)


@pytest.mark.parametrize("kind", [XGBClassifier, lambda **kw: LGBMClassifier(verbose=-1, **kw)])
def test_boosted_trees_from_a_file(tmp_path, kind):
    model, y = kind(n_estimators=15, n_jobs=1).fit(TRAIN, CANCER.target[::2]), CANCER.target[TEST.index]
    skops.io.dump(model, tmp_path / "model.skops")
    result = jostle.attack(tmp_path / "model.skops", TEST.iloc[:, ::-1], y, eps="10%", budget=200)
    assert 40 < result.success.sum() < 120 and (result.success == (model.predict(result.adversarial) != y)).all()


def test_a_model_whose_scores_may_disagree_with_its_answers(digits):
    x, y = digits[1].flatten(1).numpy(), digits[2].numpy()
    model = SVC().fit(x, y)
    result = jostle.attack(model, x, y, eps=0.3, budget=300)
    assert result.success.sum() > 20 and (result.success == (model.predict(result.adversarial) != y)).all()


@pytest.fixture(scope="module")
def loans():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 70, 80),
            "income": random.uniform(10, 150, 80).round(2),
            "debt": random.permutation(80) / 80,
            "job": random.choice(["clerk", "=1+1", "<b>cook</b>"], 80),
        }
    )
    frame.loc[3, "income"] = np.nan
    risk = frame.debt - frame.income.fillna(50) / 150 + 0.3 * (frame.job == "=1+1") - frame.age / 200
    encode = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    labels = pd.Series(np.where(risk > 0, "yes", "no"), name="default")
    return make_pipeline(encode, RandomForestClassifier(10, random_state=0)).fit(frame, labels), frame, labels


def test_every_query_obeys_the_constraints(loans):
    model, frame, labels = loans
    asked = []

    def watched(rows):
        asked.append(rows)
        return model.predict_proba(rows)

    result = jostle.attack(watched, frame, labels == "yes", features=FEATURES, budget=150)
    assert frame.debt.is_unique  # so the immutable column tells whose query a row is
    rows = pd.concat(asked).merge(frame[:8], on="debt", suffixes=("", "0"))
    assert pd.concat(asked).debt.isin(frame.debt).all() and len(rows) > 300 and 20 < result.success.sum() < 80
    assert set(rows.age - rows.age0) == {0, 1, 2, 3} and set(rows.job) == set(frame.job)
    assert (rows.income.isna() == rows.income0.isna()).all() and rows.income.dropna().between(0, 200).all()
    assert (rows.income - rows.income0).abs().max() == pytest.approx(30)


def test_examples_as_rows_that_stay_text(loans, tmp_path):
    model, frame, labels = loans
    frame.assign(Default=labels, id=range(80)).to_parquet(tmp_path / "loans.parquet")
    report = jostle.evaluate(
        model, tmp_path / "loans.parquet", label="default", features=FEATURES, budget=200, out=tmp_path
    )
    with open(tmp_path / "examples.csv", newline="") as file:
        assert {row["job"] for row in csv.DictReader(file)} == {"clerk", "'=1+1", "<b>cook</b>"}
    written = read_table(tmp_path / "examples.csv")
    assert len(written) == report.examples["written"] == sum(report.broken_by.values()) > 20
    assert (model.predict(written[list(frame)]) != written.Default).all()
    assert report.changed_columns["debt"] == 0 < report.changed_columns["income"] < len(written)
    assert len(jostle.verify(tmp_path, model).confirmed) == len(written)
    pd.testing.assert_frame_equal(jostle.load(tmp_path).adversarial, report.adversarial)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"incom": {"eps": 1}}, "Did you mean 'income'"),
        ({"income": {"imutable": True}}, "Did you mean 'immutable'"),
        ({"income": {"immutable": "no"}}, "true or false"),
        ({"income": {"bounds": [50, 60]}}, "outside its bounds"),
        ({"income": {"integer": True}}, "said to be integer"),
        ({"income": {"eps": "0.1"}}, "share of the range"),
        ({"job": {"increase_only": True}}, "holds categories"),
        ({name: {"immutable": True} for name in ("age", "income", "debt", "job")}, "No column can change"),
    ],
)
def test_bad_features(loans, columns, message):
    with pytest.raises(jostle.InputError, match=message):
        jostle.evaluate(*loans, eps="10%", features={"columns": columns})


def test_a_missing_column_and_an_unknown_class(loans):
    model, frame, labels = loans
    with pytest.raises(jostle.InputError, match=r"\['age'\], which the table lacks"):
        jostle.evaluate(model, frame.drop(columns="age"), labels, eps="10%")
    with pytest.raises(jostle.InputError, match="'maybe' is not a class"):
        jostle.evaluate(model, frame, labels.replace("yes", "maybe"), eps="10%")


@pytest.mark.parametrize("function", [csv.get_dialect, load_breast_cancer])
def test_a_skops_file_that_needs_other_code_is_refused(tmp_path, function):
    skops.io.dump(FunctionTransformer(function), tmp_path / "odd.skops")
    with pytest.raises(jostle.InputError, match="could run any code"):
        jostle.evaluate(tmp_path / "odd.skops", TEST, eps="10%")


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n1,1200.5,x\n2,0.25,y\n",
        "\ufeffa;b;c\r\n1;1200,5;x\r\n2;0,25;y\r\n",
        "a;b;c\n1;1.200,5;x\n2;0,25;y\n",
        'Loans, 2024\n\n a , b , c \n1,"1,200.5",x\n,,\n2, 0.25 ,y\n\n',
        "Loans,,\na,b,c\n1,1 200.5,x\n2,2.5e-1,y",
        "\ta\tb\tc\t\n0\t1\t1200.5\tx\t\n1\t2\t0.25\ty\t\n",
    ],
)
def test_csv_as_it_is_really_saved(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert read_table(tmp_path / "t.csv").to_dict("list") == {"a": [1, 2], "b": [1200.5, 0.25], "c": ["x", "y"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a;b\n1;1,200\n2;3,400\n", "line 2.*thousands or decimals"),
        (b"a,b\n1,2\n3,4,5\n6,7\n", "line 3"),
        (b"a,b\n1,2\n2,#DIV/0!\n3,4\n4,5\n5,6\n", "line 3.*holds numbers"),
        (b"1,2\n3,4\n", "not a header"),
        (b"a,a\n1,2\n", "more than one column"),
        (b"a,b\n1,\xe9\n", "UTF-8"),
        (b"", "no rows"),
    ],
)
def test_csv_that_cannot_be_read(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(jostle.InputError, match=message):
        read_table(tmp_path / "t.csv")
