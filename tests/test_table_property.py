"""Any table gives the estimator's own accuracy and a search of every column, or a refusal that names the cause."""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from table_helpers import ROWS, evaluate, fit, score

import jostle
from jostle.models.adapters.estimators.estimator import Estimator
from jostle.models.card import KnownColumn

NUMBERS = [
    ((0, 1), "int64"),
    ((0, 1), "float64"),
    ((-3, 0, 2, 7, 120), "int8"),
    ((1, 2, 3000), "Int64"),
    ((0.25, -1.5, 1200.75, 1e-7), "float64"),
    ((0.5, 1.75, 3), "float32"),
    ((4,), "int64"),
    ((0.5,), "float64"),
]
CATEGORIES = [
    ((" a", " b", "b"), "object"),
    (("None", "NA", "x"), "object"),
    (("007", "07", "1e3"), "object"),
    (("a,b", 'say "so"', "two\nlines", "=é;"), "object"),
    (("low", "high"), "category"),
    ((True, False), "object"),
    ((10, 20, 50), "int64"),
]
WRITERS = {
    "commas.csv": lambda table, path: table.to_csv(path, index=False),
    "excel.csv": lambda table, path: table.to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "tabs.tsv": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "t.parquet": lambda table, path: table.to_parquet(path),
}


@st.composite
def cases(draw):
    random = np.random.default_rng(draw(st.integers(0, 999)))
    kinds = {f"n {n}": kind for n, kind in enumerate(draw(st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=3)))}
    numeric = list(kinds)
    kinds |= {f"c{n}": kind for n, kind in enumerate(draw(st.lists(st.sampled_from(CATEGORIES), max_size=3)))}
    table = pd.DataFrame()
    for name, (values, dtype) in kinds.items():
        cells = [values[position] for position in random.permutation(ROWS) % len(values)]
        if dtype not in ("int64", "int8") and draw(st.booleans()):
            cells[draw(st.integers(0, ROWS - 1))] = draw(st.sampled_from([None, np.nan]))
        table[name] = pd.Series(cells, dtype=dtype)
    table["y"] = np.array(draw(st.sampled_from([(0, 1), ("no", "yes"), (False, True), ("None", "01")])))[
        random.permutation(ROWS) % 2
    ]
    encoder = draw(st.sampled_from([OneHotEncoder(handle_unknown="ignore"), OneHotEncoder(), OrdinalEncoder()]))
    columns = make_column_transformer(
        (draw(st.sampled_from([SimpleImputer(), StandardScaler()])), numeric),
        (encoder, [name for name in kinds if name not in numeric]),
        sparse_threshold=0,
    )
    tree, line = DecisionTreeClassifier(max_depth=3, random_state=0), LogisticRegression()
    last = draw(st.sampled_from([tree, line, FixedThresholdClassifier(line, threshold=0.4)]))
    immutable = draw(st.sets(st.sampled_from(list(kinds)[1:]), max_size=1)) if len(kinds) > 1 else set()
    model = make_pipeline(columns, SimpleImputer(), StandardScaler(), last)
    return fit(model, table), table, draw(st.sampled_from(list(WRITERS))), immutable


class NeverFooled:
    """Takes the model's columns and a row's number, and keeps its queries."""

    def __init__(self, model):
        card, self.asked = Estimator(model).card, []
        self.card = replace(card, columns=(*card.columns, "row"), known=(*card.known, KnownColumn()))

    def __call__(self, rows):
        self.asked.append(rows)
        return np.tile([0.9, 0.1], (len(rows), 1))


def holds(model, table, path, immutable):
    features = {"columns": {name: {"immutable": True} for name in ["row", *immutable]}}
    report = evaluate(model, path, eps="10%", features=features, budget=4)
    assert report.clean_accuracy == pytest.approx(score(model, table))
    watcher = NeverFooled(model)
    jostle.attack(watcher, path, eps="10%", features=features, budget=20)
    moved = pd.concat(watcher.asked).groupby("row").nunique(dropna=False).max() > 1
    assert set(moved.index[~moved]) == immutable


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_any_table():
    outcomes = Counter()

    @settings(max_examples=40, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
    @given(cases())
    def check(case):
        model, table, file, immutable = case
        with tempfile.TemporaryDirectory() as folder:
            WRITERS[file](table.assign(row=range(ROWS)), Path(folder, file))
            try:
                holds(model, table, Path(folder, file), immutable)
                outcomes["right"] += 1
            except jostle.InputError as error:
                constant = [name for name in table if set(table[name].dropna()) == {0.5}]
                assert any(f"{name!r} is always 0.5" in str(error) for name in constant), error
                outcomes["refused"] += 1

    check()
    assert outcomes["right"] > 2 * outcomes["refused"]
