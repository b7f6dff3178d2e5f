"""A column is searched as the model takes it, and nothing is proved where the model does not show that."""

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from onnx import helper
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from table_helpers import encoding_pipeline, evaluate, limits

import jostle
from jostle.domains.tables.features import starting_file
from jostle.models.adapters.estimators.estimator import Estimator

RANDOM = np.random.default_rng(0)
SHOPS = pd.DataFrame({"items": RANDOM.integers(0, 30, 400), "shop": RANDOM.integers(0, 10, 400)})
IS_LAST_SHOP = (SHOPS.shop == 9).astype(int)
# No row is within a few steps of the one shop that changes the answer.
OTHER_SHOPS = pd.DataFrame({"items": [3, 9, 20, 28], "shop": [0, 1, 2, 4], "y": 0})
PLANS = pd.DataFrame({"plan": ["basic", "plus", "staff"] * 10, "region": ["north", "south"] * 15})
IS_STAFF = (PLANS.plan == "staff").astype(int)
CUSTOMERS = PLANS[IS_STAFF == 0][:4].assign(y=0)


def light(**settings):
    return lightgbm.LGBMClassifier(
        n_estimators=4, learning_rate=1, min_data_per_group=1, min_child_samples=2, verbose=-1, n_jobs=1, **settings
    )


def extreme(**settings):
    return xgboost.XGBClassifier(n_estimators=3, learning_rate=1, enable_categorical=True, n_jobs=1, **settings)


def histogram():
    return HistGradientBoostingClassifier(max_iter=3, learning_rate=1, min_samples_leaf=2, categorical_features=[1])


ON_CODES = {
    "LightGBM": lambda rows: light().fit(rows, IS_LAST_SHOP, categorical_feature=[1]),
    "XGBoost": lambda rows: extreme(feature_types=["q", "c"]).fit(rows, IS_LAST_SHOP),
    "scikit-learn": lambda rows: histogram().fit(rows, IS_LAST_SHOP),
}


def no_proof(report):
    return next((finding.summary for finding in report.findings if finding.cause == "no_proof"), "")


@pytest.mark.parametrize("rows", [SHOPS, SHOPS.to_numpy()], ids=["frame", "array"])
@pytest.mark.parametrize("library", ON_CODES)
def test_a_code_may_become_any_that_the_trees_know(library, rows):
    report = evaluate(ON_CODES[library](rows), OTHER_SHOPS, eps="10%")
    assert (report.clean_accuracy, report.robust_accuracy, report.proved_accuracy) == (1, 0, 0)
    assert set(report.adversarial.shop) == {9}


@pytest.mark.parametrize("library", ["LightGBM", "XGBoost"])
def test_codes_in_files_are_proved_as_categories(tmp_path, library):
    model = ON_CODES[library](SHOPS)
    getattr(model, "booster_", model).save_model(tmp_path / "model.json")
    OTHER_SHOPS.to_csv(tmp_path / "rows.csv", index=False)
    assert evaluate(tmp_path / "model.json", tmp_path / "rows.csv", eps="10%").robust_accuracy == 0
    listed = {"columns": {"shop": {"categorical": [0, 1, 2, 4, 8]}}}
    assert evaluate(tmp_path / "model.json", tmp_path / "rows.csv", eps="10%", features=listed).proved_accuracy == 1


def test_a_code_that_no_split_names_is_searched_and_noted():
    model = extreme(feature_types=["q", "c"], max_depth=1, max_cat_to_onehot=1).fit(SHOPS, IS_LAST_SHOP)
    assert Estimator(model).card.known[1].assumed_code == 9
    report = evaluate(model, OTHER_SHOPS, eps="10%")
    assert report.robust_accuracy == 0
    assert "code 9 stands for" in " ".join(report.notes)


def test_only_a_request_for_steps_turns_codes_into_numbers(tmp_path):
    model = ON_CODES["LightGBM"](SHOPS)
    (tmp_path / "features.toml").write_text(starting_file(SHOPS[SHOPS.shop < 8]))
    written = limits(OTHER_SHOPS.drop(columns="y"), features=tmp_path / "features.toml", model=model)["shop"]
    assert (written.kind, written.categories) == ("category", 8)
    stepped = limits(SHOPS, "10%", features={"columns": {"shop": {"eps": 2}}}, model=model)["shop"]
    assert (stepped.kind, stepped.radius) == ("whole number", 2)


@pytest.mark.parametrize("grades", [["a", "b", "c"], [0, 10, 20]])
def test_lightgbm_with_codes_beside_an_ordered_categorical(tmp_path, grades):
    """Either column could have been the categorical, going by the model alone."""
    rows = pd.DataFrame({"shop": SHOPS.shop % 3, "grade": pd.Categorical.from_codes(SHOPS["items"] % 3, grades, True)})
    y = (rows.grade == grades[2]).astype(int)
    model = light().fit(rows, y, categorical_feature=["shop"])
    rows.assign(y=y)[y == 0][:6].to_csv(tmp_path / "rows.csv", index=False)
    report = evaluate(model, tmp_path / "rows.csv", eps="10%")
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0)


@pytest.mark.parametrize("library", [*ON_CODES, "categorical"])
def test_an_array_must_keep_its_categories_fixed(library):
    if library == "categorical":
        model = light().fit(SHOPS.astype({"shop": "category"}), IS_LAST_SHOP)
    else:
        model = ON_CODES[library](SHOPS.to_numpy())
    x, y = SHOPS[:4].to_numpy(float), IS_LAST_SHOP[:4].to_numpy()
    settings = {"eps": 0.5, "bounds": (0, 30), "effort": "quick", "budget": 40}
    with pytest.raises(jostle.InputError, match=r"as categories.*DataFrame"):
        jostle.evaluate(model, x, y, **settings)
    assert jostle.evaluate(model, x, y, mask=np.array([True, False]), **settings).robust_accuracy == 1


def frozen(model):
    return FrozenEstimator(model.fit(SHOPS, IS_LAST_SHOP))


WRAPPERS = {
    "search": lambda model: GridSearchCV(model, {}, cv=2),
    "tuned threshold": lambda model: TunedThresholdClassifierCV(model, cv=2, thresholds=3),
    "frozen": frozen,
    "calibrated": lambda model: CalibratedClassifierCV(frozen(model), cv=2),
    "voting": lambda model: VotingClassifier([("tree", DecisionTreeClassifier()), ("codes", model)]),
    "stacking": lambda model: StackingClassifier([("codes", model)], cv=2),
    "bagging": lambda model: BaggingClassifier(model, n_estimators=2, random_state=0),
    "one against the rest": OneVsRestClassifier,
    "one against one": OneVsOneClassifier,
    "selector": lambda model: make_pipeline("passthrough", VarianceThreshold(), model),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_categories_are_found_through_a_wrapper(wrapper):
    model = WRAPPERS[wrapper](encoding_pipeline(1, unknown="ignore")).fit(SHOPS, IS_LAST_SHOP)
    found = limits(OTHER_SHOPS[["shop", "items"]], "10%", model=model)
    assert (found["shop"].categories, found["items"].kind) == (10, "whole number")


def test_a_threshold_around_a_fitted_pipeline_shows_its_columns():
    model = FixedThresholdClassifier(encoding_pipeline("plan", "region").fit(PLANS, IS_STAFF), threshold=0.4)
    report = evaluate(model, CUSTOMERS.iloc[:, ::-1], eps="10%")
    assert (report.clean_accuracy, report.robust_accuracy, report.proved_accuracy) == (1, 0, 0)


class Tidy(TransformerMixin, BaseEstimator):
    """Keeps neither the names nor the number of its columns."""

    def fit(self, rows, y=None):
        return self

    def transform(self, rows):
        return pd.DataFrame({"tier": rows["plan"].str.upper()})


class Holder:
    """A model of the user's own, with a pipeline inside."""

    def __init__(self, pipeline):
        self.pipeline, self.classes_ = pipeline, pipeline.classes_

    def predict(self, rows):
        return self.pipeline.predict(rows)


def behind(step, rows=PLANS, y=IS_STAFF):
    return make_pipeline(step, OneHotEncoder(handle_unknown="ignore"), LogisticRegression(C=100)).fit(rows, y)


@pytest.mark.parametrize(
    "build",
    [
        lambda: behind(FunctionTransformer(lambda rows: rows.to_numpy()[:, ::-1])),
        lambda: behind(Tidy()),
        lambda: Holder(behind("passthrough")),
    ],
    ids=["function", "class", "holder"],
)
def test_an_encoder_behind_unreadable_code_lends_its_categories_but_gives_no_proof(build):
    report = evaluate(build(), CUSTOMERS, eps="10%")
    assert (report.clean_accuracy, report.robust_accuracy, report.proved_accuracy) == (1, 0, None)
    assert "which other categories 'plan'" in no_proof(report)


def test_codes_behind_a_transformer_are_found_by_name():
    model = make_pipeline(FunctionTransformer(lambda rows: rows[["shop"]]), light())
    model.fit(SHOPS.assign(items=SHOPS["items"] % 4), IS_LAST_SHOP, lgbmclassifier__categorical_feature=[0])
    found = limits(OTHER_SHOPS.assign(items=range(4)), "10%", model=model)
    assert (found["shop"].categories, found["items"].kind) == (10, "whole number")


@pytest.mark.parametrize(
    ("rows", "doubt", "stated"),
    [
        (OTHER_SHOPS[["shop", "y"]], "whether the whole numbers in 'shop'", {"shop": {"categorical": False}}),
        (CUSTOMERS[["plan", "y"]], "which other categories 'plan'", {"plan": {"categorical": ["basic", "plus"]}}),
    ],
)
def test_trying_every_row_is_a_proof_only_once_the_columns_are_stated(rows, doubt, stated):
    def never_fooled(rows):
        return np.tile([0.9, 0.1], (len(rows), 1))

    report = evaluate(never_fooled, rows, eps="10%")
    assert (report.robust_accuracy, report.proved_accuracy) == (1, None)
    assert doubt in no_proof(report)
    assert doubt in " ".join(report.notes)
    assert "exact" not in str(report)
    features = {"defaults": {"eps": "10%"}, "columns": stated}
    assert evaluate(never_fooled, rows, features=features).proved_accuracy == 1


@pytest.mark.parametrize("step", [KNNImputer(), MaxAbsScaler()], ids=["imputer", "scaler"])
def test_codes_that_pass_a_numeric_step_are_not_proved_as_numbers(step):
    model = make_pipeline(step, encoding_pipeline(1, unknown="ignore")).fit(SHOPS.to_numpy(), IS_LAST_SHOP)
    report = evaluate(model, OTHER_SHOPS, eps="10%", budget=100)
    assert report.proved_accuracy is None
    assert "'shop'" in no_proof(report)
    assert "'items'" not in no_proof(report)
    x = OTHER_SHOPS.drop(columns="y").to_numpy(float)
    as_array = jostle.evaluate(model, x, [0] * 4, eps=0.5, bounds=(0, 30), effort="quick", budget=40)
    assert "may take them as categories" in no_proof(as_array)


def test_naive_bayes_on_codes():
    assert limits(OTHER_SHOPS, "10%", model=CategoricalNB().fit(SHOPS, IS_LAST_SHOP))["shop"].categories == 10


def test_arithmetic_before_the_model_leaves_no_doubt():
    model = make_pipeline(FunctionTransformer(np.log1p), DecisionTreeClassifier()).fit(SHOPS, IS_LAST_SHOP)
    assert evaluate(model, OTHER_SHOPS, eps="10%", budget=100).proved_accuracy == 1


class LikeCatBoost:
    """Has CatBoost's attributes, as they are after `load_model`."""

    classes_, feature_names_, n_features_in_ = np.arange(2), ("plan", "shop", "items"), 0

    def get_cat_feature_indices(self):
        return [0, 1]

    def predict(self, rows):
        assert tuple(rows) == self.feature_names_
        return (rows.shop == 9).to_numpy(int)


def real_catboost(folder, one_hot_max_size=20):
    catboost = pytest.importorskip("catboost")
    rows = SHOPS.assign(plan=np.resize(["basic", "plus"], len(SHOPS)))[["plan", "shop", "items"]]
    settings = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "one_hot_max_size": one_hot_max_size}
    model = catboost.CatBoostClassifier(10, learning_rate=1, depth=2, cat_features=["plan", "shop"], **settings)
    model.fit(rows, IS_LAST_SHOP).save_model(str(folder / "model.cbm"))
    return catboost.CatBoostClassifier().load_model(str(folder / "model.cbm"))


@pytest.mark.parametrize("build", [real_catboost, lambda folder: LikeCatBoost()], ids=["real", "stand-in"])
def test_catboost_gets_its_columns_by_name_and_its_categories_as_such(tmp_path, build):
    rows = pd.DataFrame({"items": [3, 9, 20], "id": range(3), "shop": [0, 1, 9], "plan": "plus", "y": [0, 0, 1]})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    report = evaluate(build(tmp_path), tmp_path / "rows.csv", eps="10%")
    assert (report.clean_accuracy, report.robust_accuracy, report.proved_accuracy) == (1, 0, None)
    assert "which other categories 'plan', 'shop'" in no_proof(report)


@pytest.mark.parametrize("one_hot_max_size", [2, 20], ids=["target statistics", "one-hot"])
def test_catboost_codes_are_found_by_their_hashes(tmp_path, one_hot_max_size):
    model = real_catboost(tmp_path, one_hot_max_size)
    report = evaluate(model, OTHER_SHOPS.assign(plan="plus"), eps="10%")
    assert (report.clean_accuracy, report.robust_accuracy) == (1, 0)
    assert set(report.adversarial.shop) == {9}
    as_text = evaluate(model, OTHER_SHOPS.assign(plan="plus").astype({"shop": str}), eps="10%")
    assert set(as_text.adversarial.shop) == {"9"}
    if one_hot_max_size == 2:
        assert Estimator(model).card.known[1].codes == tuple(range(10))


def test_pixels_as_columns_fill_the_models_input(tmp_path):
    """The graph has a class for each row of a picture, and chooses the row with the largest sum."""
    pictures = helper.make_tensor_value_info("pictures", onnx.TensorProto.FLOAT, ["batch", 1, 2, 3])
    scores = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", 2])
    node = helper.make_node("ReduceSum", ["pictures"], ["scores"], axes=[1, 3], keepdims=0)
    graph = helper.make_graph([node], "rows", [pictures], [scores])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), tmp_path / "rows.onnx"
    )
    pixels = np.random.default_rng(0).normal(size=(12, 6))
    rows = pd.DataFrame(pixels).add_prefix("pixel").assign(y=pixels.reshape(12, 2, 3).sum(2).argmax(1))
    assert evaluate(tmp_path / "rows.onnx", rows, eps=0.01).clean_accuracy == 1
    with pytest.raises(jostle.InputError, match=r"shape \(1, 2, 3\), which is 6 columns"):
        evaluate(tmp_path / "rows.onnx", rows.drop(columns="pixel0"), eps=0.01)


def test_an_empty_cell_that_the_model_rejects_is_named():
    model = LogisticRegression().fit(SHOPS, IS_LAST_SHOP)
    with pytest.raises(jostle.ModelError, match=r"empty cells.*\['items'\]") as raised:
        evaluate(model, OTHER_SHOPS.assign(items=[1, None, 2, 3]), eps="10%")
    assert "batch axis" not in str(raised.value)
