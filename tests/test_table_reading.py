"""A table reaches the model as the model was fitted on it, and the model's own decision is the judge."""

from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import skops.io
import stored_cases
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, RandomizedSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from table_helpers import ODD, ROWS, WAVE, cycled, encoding_pipeline, evaluate, fit, score
from xgboost import XGBClassifier

import jostle
from jostle.data import delimited
from jostle.domains.tables.files import csv_cells
from jostle.domains.tables.files.csv_cells import EMPTY
from jostle.domains.tables.files.reading import lines_of, read_table
from jostle.models.adapters.estimators.estimator import load_estimator
from jostle.runs.store.folder import RunFolder

SPELLINGS = {
    "leading spaces": (" cook", " clerk", " pilot"),
    "spaces that matter": ("cook", " cook", "cook "),
    "words for nothing": ("None", "NA", "null"),
    "a word for nothing, and a blank": ("None", np.nan, "cook"),
    "booleans with a blank": (True, False, np.nan),
    "zip codes": ("01234", "1234", "00501"),
    "None": ("cook", None, "clerk"),
    "numbers and None": (1, None, 2),
    "formulas": ("-", "=1", "+x"),
}


def saved(table, path):
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("file", ["t.csv", "t.parquet", None])
@pytest.mark.parametrize("values", SPELLINGS.values(), ids=SPELLINGS)
def test_categories_are_the_models_own(tmp_path, values, file):
    table = pd.DataFrame({"wave": WAVE, "job": cycled(*values, dtype=object), "y": cycled(0, 1, 2)})
    model = fit(encoding_pipeline("job"), table)
    report = evaluate(model, saved(table, tmp_path / file) if file else table, eps="1%", out=tmp_path / "run")
    assert report.clean_accuracy == 1 and report.robust.tolist() == table.job.isna().tolist()
    assert (report.examples["written"], report.examples["rejected"]) == (table.job.count(), 0)
    assert evaluate(model, tmp_path / "run" / "examples.csv", eps=0).clean_accuracy == 0


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: GridSearchCV(model, {}, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: VotingClassifier([("only", model)]),
        OneVsRestClassifier,
    ],
)
def test_categories_inside_a_wrapper(tmp_path, wrap):
    table = pd.DataFrame({"wave": WAVE, "zip": cycled("01234", "00501"), "y": cycled("None", "NA")})
    model = fit(wrap(encoding_pipeline("zip", unknown="ignore")), table)
    assert evaluate(model, saved(table, tmp_path / "t.csv"), eps="1%").clean_accuracy == 1


@pytest.mark.parametrize("values", [("c", "a", "b"), (30, 10, 20)])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1),
        LGBMClassifier(n_estimators=20, min_child_samples=1, min_data_per_group=1, cat_smooth=0, verbose=-1, n_jobs=1),
        HistGradientBoostingClassifier(max_iter=20, min_samples_leaf=1, categorical_features="from_dtype"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_boosted_trees_fitted_on_categoricals(tmp_path, model, ordered, values):
    jobs = cycled(*values, dtype=pd.CategoricalDtype(values, ordered))
    table = pd.concat([pd.DataFrame({"wave": WAVE, "job": jobs, "y": cycled(0, 0, 1)})] * 3, ignore_index=True)
    part = table[table.job != values[1]]
    report = evaluate(fit(model, table), saved(part, tmp_path / "t.csv"), eps="1%")
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0)


def test_cells_mean_what_pandas_makes_of_them(tmp_path):
    rows = [f"{empty},{empty},{empty},0{n}, x\n{n}.5,True,w,-{n},y " for n, empty in enumerate(sorted(EMPTY))]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,c,d,e", *rows]))
    ours, theirs = (read(tmp_path / "t.csv").astype(object) for read in (read_table, pd.read_csv))
    pd.testing.assert_frame_equal(ours, theirs)


def test_rows_that_span_lines_among_rows_that_are_skipped(tmp_path):
    (tmp_path / "t.csv").write_bytes(b'"A\r\ntitle"\r\n\r\na,b\r\n1,"x\r\n\r\ny"\r\n\r\n,\r\na,b\r\n2,z,\r\n,,,\r\n')
    assert read_table(tmp_path / "t.csv").to_dict("list") == {"a": [1, 2], "b": ["x\r\n\r\ny", "z"]}


def test_a_file_is_parsed_once_and_its_rows_keep_their_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_cells, "_CELLS_AT_ONCE", 6)
    (tmp_path / "t.csv").write_text('Title\n\na,b,\n1,"x\ny"\n\n2,z,\n3,x,,\n4,z\n5,y\n')
    with mock.patch.object(delimited, "_all_rows", wraps=delimited._all_rows) as parse:
        table = read_table(tmp_path / "t.csv")
        assert list(lines_of(table)) == [4, 7, 8, 9, 10]
    assert parse.call_count == 1
    assert table.to_dict("list") == {"a": [1, 2, 3, 4, 5], "b": ["x\ny", "z", "x", "z", "y"]}
    sheet = delimited.read_sheet(tmp_path / "t.csv")
    assert (sheet.rows[0], sheet.lines) == (["1", "x\ny"], [4, 7, 8, 9, 10])


def test_an_index_that_the_model_was_fitted_on(tmp_path):
    pd.DataFrame({"wave": WAVE, "y": np.arange(ROWS) > 9}).to_csv(tmp_path / "t.csv")
    model = fit(DecisionTreeClassifier(), pd.read_csv(tmp_path / "t.csv"))
    assert evaluate(model, tmp_path / "t.csv", eps="1%").clean_accuracy == 1


@pytest.mark.parametrize("file", ["t.parquet", None])
def test_decimals_are_numbers(tmp_path, file):
    table = pd.DataFrame({"wave": WAVE, "y": WAVE > 0})
    model, exact = fit(DecisionTreeClassifier(), table), table.assign(wave=[Decimal(f"{v:.3f}") for v in WAVE])
    report = evaluate(model, saved(exact, tmp_path / file) if file else exact, eps="20%")
    assert 0 < report.robust_accuracy < 1 and (report.robust == evaluate(model, table, eps="20%").robust).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,y\n1,0\n?,1\n?,0\n2,1\n", r"line 3: '\?' in column 'size' is not a number"),
        ('size,y,notes\n1,0,a\n2,1,"b\n3,0,c\n', "line 3, has a quotation mark"),
        ('size,y,notes\n1,0,"a\n2,1,b\n3,0,"c\n', "line 2, has a quotation mark"),
        ("4,4,no\n5,4,yes\n6,4,no\n", "not a header"),
        ("4,cook\n5,clerk\n", "add a header"),
    ],
)
def test_a_file_that_the_model_cannot_take(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(jostle.InputError, match=message):
        evaluate(fit(DecisionTreeClassifier(), pd.DataFrame({"size": ODD, "y": ODD})), tmp_path / "t.csv", eps="1%")


def test_a_placeholder_among_few_numbers_is_named_without_a_model(tmp_path):
    saved(pd.DataFrame({"size": cycled(1, "?", 2, 3), "y": ODD}), tmp_path / "t.csv")
    with pytest.raises(jostle.InputError, match=r"line 3: '\?'"):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("changed", "unknown", "message"),
    [
        ({"wave": cycled("1", "?")}, "error", r"'\?' in row 2"),
        ({"job": cycled("cook", "judge")}, "error", "'judge', which the model does not know"),
        ({"job": cycled("COOK", "CLERK")}, "ignore", "'COOK', which the model does not know"),
    ],
)
def test_a_frame_that_the_model_cannot_take(changed, unknown, message):
    table = pd.DataFrame({"wave": WAVE, "job": cycled("cook", "clerk"), "y": ODD})
    with pytest.raises(jostle.InputError, match=message):
        evaluate(fit(encoding_pipeline("job", unknown=unknown), table), table.assign(**changed), eps="1%")


def test_a_stored_codec_decodes():
    codec = RunFolder(stored_cases.STORED / "format-1/table").spec().domain.codec
    frame = codec.decode(np.array([[30, 1.5, 2], [31, -(2.0**100), -1]]))
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"age": [30, 31], "income": [1.5, None], "job": ["pilot", None]}))


THRESHOLDED = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (GridSearchCV(make_pipeline(StandardScaler(), THRESHOLDED), {}, cv=2), 2),
        (StackingClassifier([("only", LogisticRegression())], final_estimator=THRESHOLDED, cv=2), 2),
        (SGDClassifier(loss="modified_huber", random_state=0), 3),
        (OneVsRestClassifier(SVC()), 3),
        (SVC(decision_function_shape="ovo"), 3),
        (SVC(decision_function_shape="ovo"), 4),
    ],
)
def test_predict_is_the_judge(model, classes):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(60, 2)), columns=["a", "b"])
    table["y"] = pd.qcut(table.a + random.normal(size=60), classes, labels=False) * 10 + 5
    report = evaluate(fit(model, table), table, eps="10%")
    assert report.clean_accuracy == pytest.approx(score(model, table))
    assert (report.robust == (model.predict(report.adversarial) == table.y)).all()


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(
            make_column_transformer(
                (SplineTransformer(), make_column_selector(dtype_include=np.number)),
                (OneHotEncoder(), make_column_selector(dtype_include=[object, "category"])),
            ),
            LogisticRegression(),
        ),
        HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=1, categorical_features="from_dtype"),
        RandomizedSearchCV(
            encoding_pipeline("job"),
            {"logisticregression__C": scipy.stats.loguniform(1, 9), "logisticregression__tol": scipy.stats.uniform()},
            n_iter=1,
            cv=2,
            random_state=0,
        ),
    ],
    ids=["selector and splines", "categories", "distribution"],
)
def test_harmless_types_in_a_skops_file(tmp_path, model):
    table = pd.DataFrame({"wave": WAVE, "job": cycled("cook", "clerk", dtype="category"), "y": ODD})
    skops.io.dump(fit(model, table), tmp_path / "m.skops")
    assert evaluate(tmp_path / "m.skops", table, eps="1%").clean_accuracy == pytest.approx(score(model, table))


def test_a_distribution_in_a_skops_file_is_never_built(tmp_path):
    """scipy would run the source code in its state."""
    skops.io.dump(RandomizedSearchCV(LogisticRegression(), {"C": scipy.stats.uniform()}), tmp_path / "m.skops")
    assert load_estimator(tmp_path / "m.skops").param_distributions == {"C": None}
