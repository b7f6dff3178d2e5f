"""Any table gives the estimator's own accuracy and a search of every column, or a refusal that names the cause."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from table_helpers import ROWS, Watched, evaluate, fit, score

import jostle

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
        (draw(st.sampled_from(["passthrough", StandardScaler()])), numeric),
        (encoder, [name for name in kinds if name not in numeric]),
        sparse_threshold=0,
    )
    tree, line = DecisionTreeClassifier(max_depth=3, random_state=0), LogisticRegression()
    last = draw(st.sampled_from([tree, line, FixedThresholdClassifier(line, threshold=0.4)]))
    immutable = draw(st.sets(st.sampled_from(list(kinds)[1:]), max_size=1)) if len(kinds) > 1 else set()
    model = make_pipeline(columns, SimpleImputer(), StandardScaler(), last)
    return fit(model, table), table, draw(st.sampled_from(list(WRITERS))), immutable


def holds(model, table, path, immutable):
    features = {"columns": {name: {"immutable": True} for name in immutable}}
    report = evaluate(model, path, eps="10%", features=features, budget=40)
    assert report.clean_accuracy == pytest.approx(score(model, table))
    # A model that is never fooled is searched in full, so a fixed column keeps its shares of each value.
    watched = Watched(model)
    watched._model = lambda rows: np.tile([0.9, 0.1], (len(rows), 1))
    labels = np.full(ROWS, model.classes_[0])
    result = jostle.attack(watched, path, labels, label="y", eps="10%", features=features, budget=30)
    assert not result.success.any()
    clean, asked = watched.asked[0].astype(str), pd.concat(watched.asked).astype(str)
    for name in clean:
        rounds = len(asked) / ROWS
        expected = {value: count * rounds for value, count in clean[name].value_counts().items()}
        assert (asked[name].value_counts().to_dict() == expected) == (name in immutable), name


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_any_table():
    outcomes = Counter()

    @settings(max_examples=40, deadline=None, derandomize=True, database=None)
    @given(cases())
    def check(case):
        model, table, file, immutable = case
        with tempfile.TemporaryDirectory() as folder:
            WRITERS[file](table, Path(folder, file))
            try:
                holds(model, table, Path(folder, file), immutable)
                outcomes["right"] += 1
            except jostle.InputError as error:
                constant = [name for name in table if set(table[name].dropna()) == {0.5}]
                assert any(f"{name!r} is always 0.5" in str(error) for name in constant), error
                outcomes["refused"] += 1

    check()
    assert outcomes["right"] > 2 * outcomes["refused"]
