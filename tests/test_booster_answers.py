"""A booster's categories and outputs are read as its library means them, from objects and from files."""

import struct

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table_helpers import evaluate

import jostle
from jostle.models.loading import as_model

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(0, 4, 200)
NUMBERS = pd.DataFrame({"amount": RANDOM.random(200), "age": RANDOM.random(200)})
NOISY = (NUMBERS.amount + RANDOM.normal(0, 0.3, 200) > 0.5).astype(int)


def classifier(**settings):
    return xgboost.XGBClassifier(**{"n_estimators": 3, "max_depth": 2, "n_jobs": 1} | settings)


def towns(names):
    """The last town alone gives a yes."""
    rows = pd.DataFrame({"amount": NUMBERS.amount, "town": pd.Categorical.from_codes(CODES, names)})
    return rows, (CODES == 3).astype(int)


def test_a_file_that_stopped_early_keeps_its_categories_and_its_proofs(tmp_path):
    rows, y = towns([40, 10, 30, 20])
    model = classifier(enable_categorical=True, n_estimators=9, early_stopping_rounds=3)
    model.fit(rows, y, eval_set=[(rows, 1 - y)], verbose=False).save_model(tmp_path / "model.json")
    assert np.allclose(as_model(tmp_path / "model.json")(rows).scores, model.predict_proba(rows))
    rows.assign(y=0)[:8].to_csv(tmp_path / "rows.csv", index=False)
    # Only the later rounds reach this probability.
    report = evaluate(tmp_path / "model.json", tmp_path / "rows.csv", eps="5%", threshold=0.55)
    assert model.predict_proba(rows)[:, 1].max() < 0.55
    assert report.proved_accuracy == report.robust_accuracy == 1


@pytest.mark.parametrize(
    "names",
    [
        ["Zürich", "Bern", "Genf", "Basel"],
        ["Basel", "Bern", "Chur", "Genève"],
        ["Basel", "Bern", "Chur", "Nîmé"],
        ["Évry", "Sète", "Orléans", "Ax"],
    ],
)
@pytest.mark.parametrize("from_file", [False, True])
def test_categories_with_accents(tmp_path, names, from_file):
    """The town that matters is not among the rows, and XGBoost has lost the end of its name."""
    rows, y = towns(names)
    model = classifier(enable_categorical=True, learning_rate=1).fit(rows, y)
    data = rows.assign(y=y)[y == 0][:12]
    if from_file:
        model.save_model(tmp_path / "model.ubj")
        data.to_csv(tmp_path / "rows.csv", index=False)
        model, data = tmp_path / "model.ubj", tmp_path / "rows.csv"
    report = evaluate(model, data, eps="5%")
    assert (report.clean_accuracy, report.robust_accuracy, report.proved_accuracy) == (1, 0, 0)


def test_categories_that_were_lost_whole_need_their_dtype(tmp_path):
    rows, y = towns(["東京", "大阪", "京都", "奈良"])
    model = classifier(enable_categorical=True, learning_rate=1).fit(rows, y)
    if as_model(model).card.known[1].cut is None:
        pytest.skip("This version of XGBoost keeps its categories whole.")
    assert evaluate(model, rows.assign(y=y)[:12], eps="5%").clean_accuracy == 1
    rows.assign(y=y)[:12].to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(jostle.InputError, match=r"only a part of the categories of 'town'.*Parquet"):
        evaluate(model, tmp_path / "rows.csv", eps="5%")


@pytest.mark.parametrize("form", ["object", "pipeline", "file"])
@pytest.mark.parametrize(
    "settings", [{"objective": "binary:logitraw"}, {"objective": "multi:softprob", "num_class": 2}]
)
def test_raw_logits_and_two_softmax_classes_are_read_as_such(tmp_path, settings, form):
    model = classifier(**settings)
    given = make_pipeline(StandardScaler(with_mean=False, with_std=False), model) if form == "pipeline" else model
    answers = given.fit(NUMBERS, NOISY).predict(NUMBERS)
    margins = model.predict(NUMBERS, output_margin=True)
    if answers.ndim == 2:
        answers, margins = answers.argmax(1), margins[:, 1] - margins[:, 0]
    if form == "file":
        model.save_model(given := tmp_path / "model.json")
    assert evaluate(given, NUMBERS.assign(y=answers), eps=0).clean_accuracy == 1
    likely = (1 / (1 + np.exp(-margins)) > 0.3).astype(int)
    assert evaluate(given, NUMBERS.assign(y=likely), eps=0, threshold=0.3).clean_accuracy == 1


@pytest.mark.parametrize(
    ("model", "objective"),
    [
        (lightgbm.LGBMClassifier(objective=lambda y, raw: (raw - y, np.ones(len(y))), verbose=-1), "custom"),
        (lightgbm.LGBMClassifier(objective="regression", verbose=-1), "regression"),
        (classifier(objective="reg:squarederror"), "reg:squarederror"),
    ],
)
def test_an_objective_whose_output_has_no_known_meaning_is_refused(model, objective):
    with pytest.raises(jostle.InputError, match=f"objective {objective}.*function"):
        as_model(make_pipeline(model.set_params(n_estimators=2, n_jobs=1)).fit(NUMBERS, NOISY))


def test_the_old_binary_format_is_named(tmp_path):
    names = b"".join(struct.pack("<Q", len(name)) + name for name in (b"binary:logistic", b"gbtree"))
    (tmp_path / "0008.model").write_bytes(struct.pack("<fI", 0.5, 11).ljust(136, b"\0") + names + bytes(200))
    with pytest.raises(jostle.InputError, match="old binary format"):
        as_model(tmp_path / "0008.model")
