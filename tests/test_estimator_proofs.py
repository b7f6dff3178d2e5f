"""Verdicts on trees and linear models, against enumeration on the real model."""

import itertools
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from scipy.optimize import OptimizeResult
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from jostle.domains.build import build_problem
from jostle.goals import Goal
from jostle.goals.threshold import Threshold
from jostle.problem.options import Options
from jostle.proofs.claims import NoProof
from jostle.proofs.estimators import estimator_prover, tree_prover
from jostle.spaces import NORMS
from jostle.spaces.linf import LinfBall
from jostle.spaces.smooth import SmoothBall
from jostle.spec.keywords import ThreatOptions

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = 16


def xgboost(**options):
    return XGBClassifier(**{"n_estimators": 6, "max_depth": 3, "n_jobs": 1, "enable_categorical": True} | options)


def lightgbm(**options):
    small = {"min_child_samples": 3, "min_data_per_group": 3, "cat_smooth": 1, "max_cat_to_onehot": 2}
    return LGBMClassifier(n_estimators=6, num_leaves=6, learning_rate=0.5, n_jobs=1, verbose=-1, **small, **options)


NATIVE = {
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=4, learning_rate=0.5),
    "xgboost": lambda: xgboost(max_cat_to_onehot=1),
    "xgboost dart": lambda: xgboost(booster="dart", rate_drop=0.4, num_parallel_tree=2, subsample=0.7),
    "xgboost missing": lambda: xgboost(missing=2.0),
    "lightgbm": lightgbm,
    "lightgbm zeros": lambda: lightgbm(zero_as_missing=True, sigmoid=2.0),
    "lightgbm forest": lambda: lightgbm(boosting_type="rf", subsample=0.7, subsample_freq=1),
}
TREES = NATIVE | {
    "tree": lambda: tree.DecisionTreeClassifier(max_depth=5, random_state=0),
    "extra tree": lambda: tree.ExtraTreeClassifier(max_depth=6, random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(4, random_state=0),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(4, max_depth=5, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=5, learning_rate=0.5, random_state=0),
}
LINEAR = {
    "logistic": linear_model.LogisticRegression,
    "linear svc": lambda: svm.LinearSVC(random_state=0),
    "sgd": lambda: linear_model.SGDClassifier(random_state=0),
    "ridge": linear_model.RidgeClassifier,
    "perceptron": linear_model.Perceptron,
    "discriminant": LinearDiscriminantAnalysis,
    "svc": lambda: svm.SVC(kernel="linear"),
}
SCALERS = [preprocessing.StandardScaler, preprocessing.MinMaxScaler, preprocessing.MaxAbsScaler]
SCALERS += [preprocessing.RobustScaler, lambda: "passthrough"]
ENCODERS = [
    lambda: preprocessing.OneHotEncoder(handle_unknown="ignore"),
    lambda: preprocessing.OneHotEncoder(drop="first", max_categories=4, handle_unknown="infrequent_if_exist"),
    lambda: preprocessing.OrdinalEncoder(encoded_missing_value=-1),
]


def table(random, classes):
    count = 150
    x = pd.DataFrame(
        {
            "amount": random.integers(-6, 7, count) / 10,
            "colour": random.choice(list("abcde"), count),
            "visits": random.integers(-3, 6, count),
            "age": random.integers(0, 5, count),
            "branch": random.integers(0, 3, count),
        }
    )
    signal = 4 * x.amount + 0.5 * x.colour.isin(["b", "d"]) + 0.4 * x.visits - 0.4 * x.age + x.branch
    y = pd.qcut(signal + random.normal(0, 0.5, count), classes, labels=False).to_numpy()
    x.loc[random.random(count) < 0.15, "amount"] = np.nan
    x.loc[random.random(count) < 0.15, "colour"] = np.nan
    return x, y


def random_pipeline(random, model, dense):
    numbers = make_pipeline(SimpleImputer(add_indicator=bool(random.integers(2))), random.choice(SCALERS)())
    nested = make_column_transformer((numbers, ["visits", "amount"]), remainder="passthrough")
    columns = make_column_transformer(
        (random.choice(ENCODERS)(), ["colour"]),
        (nested, ["age", "amount", "visits"]),
        remainder=random.choice(["drop", "passthrough"]).item(),
        sparse_threshold=0 if dense else int(random.integers(2)),
    )
    return make_pipeline(columns, VarianceThreshold(), model)


def posed(model, x, **threat):
    problem = build_problem(model, x, None, Options(threat=ThreatOptions(**threat)))
    return problem, problem.threats[0].around(problem.source.read(0, ROWS), torch.arange(ROWS))


def meets(problem, goal, points, labels):
    reply = problem.model(points.numpy())
    said = reply.scores[:, 1] > goal.probability if isinstance(goal, Threshold) else reply.labels
    return (said == labels) == goal.targeted


def table_points(region, row):
    """The amounts hold every value that trees can tell apart, where thresholds lie on or between tenths."""
    low, high = region.low[row].tolist(), region.high[row].tolist()
    amounts = {low[0], high[0], *(k / 40 for k in range(-24, 25) if low[0] < k / 40 < high[0])}
    whole = [np.arange(start, stop + 1) for start, stop in zip(low[1:], high[1:])]
    return torch.tensor(list(itertools.product(amounts, *whole)), dtype=torch.float64)


def without_greedy_search():
    """On small models it would leave the solver little to do."""
    return mock.patch.object(tree_prover, "climb", lambda choices, *_: choices.clean)


def check(problem, region, goal, labels, every, complete=True):
    prover = estimator_prover(problem.model, goal, NORMS["linf"])
    points, owner = torch.cat(every), np.repeat(np.arange(ROWS), [len(part) for part in every])
    met = meets(problem, goal, points.to(region.dtype), labels[owner])
    margins = prover.margins(points, torch.tensor(labels[owner])).numpy()
    assert ((margins > 0) == met)[np.abs(margins) > 1e-6].all()
    attackable = np.bincount(owner, met) > 0

    targets = torch.tensor(labels)
    cheap = prover.decide(region, targets, 0)
    with without_greedy_search():
        solved = prover.decide(region, targets, 10)
    for verdicts, decided in ((cheap, False), (solved, complete)):
        proved = verdicts.proved.numpy()
        assert not (proved & attackable).any()
        found = torch.where(verdicts.points.isnan(), region.clean, verdicts.points)
        assert region.contains(found).all()
        if decided:
            broken = meets(problem, goal, found.to(region.dtype), labels)
            lead = prover.margins(found, targets).abs().numpy()
            within_rounding = (lead > 1e-20) & (lead < 1e-4)  # exact ties must be decided
            assert (proved != broken)[~within_rounding].all()


@pytest.mark.parametrize(
    ("kind", "piped"), [*itertools.product(TREES | LINEAR, [True]), *itertools.product(NATIVE, [False])]
)
@settings(
    max_examples=2,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
)
@given(seed=st.integers(0, 10**6))
def test_verdicts_on_tables_are_those_of_enumeration(kind, piped, seed):
    random = np.random.default_rng([seed, *kind.encode()])
    classes = 2 if kind == "svc" else int(random.integers(2, 4))
    x, y = table(random, classes)
    model = (TREES | LINEAR)[kind]()
    if not piped:
        x["colour"] = x.colour.astype("category")
    else:
        model = random_pipeline(random, model, dense=kind in ("histogram", "discriminant", "xgboost missing"))
    model.fit(x, y)
    columns = {"amount": {"eps": 0.12}, "age": {"increase_only": True}, "branch": {"immutable": True}}
    problem, region = posed(model, x, radii=[1], features={"columns": columns})
    every = [table_points(region, row) for row in range(ROWS)]
    check(problem, region, Goal(), y[:ROWS], every)
    if classes == 2 and kind in (*TREES, "logistic", "discriminant"):
        check(problem, region, Threshold(probability=0.25), y[:ROWS], every)
    else:
        check(problem, region, Goal(targeted=True), (y[:ROWS] + 1) % classes, every, kind in TREES or classes == 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("kind", ["tree", "boosting", "histogram", "xgboost", "lightgbm"])
def test_a_box_that_ends_one_float_short_of_a_split_is_proved(kind, scaled, dtype):
    x = np.repeat([[0.1], [0.7]], 20, axis=0).astype(dtype)
    model = make_pipeline(*[preprocessing.StandardScaler()] * scaled, TREES[kind]()).fit(x, np.repeat([0, 1], 20))
    no, yes = x[0, 0], x[-1, 0]
    while (middle := no + (yes - no) / 2) not in (no, yes):
        no, yes = (no, middle) if model.predict(np.array([[middle]]))[0] else (middle, yes)
    for end, robust in ((no, True), (yes, False)):
        problem, region = posed(model, x[:ROWS], radii=[np.inf], bounds=(0, float(end)))
        verdicts = estimator_prover(problem.model, Goal(), NORMS["linf"]).decide(region, torch.zeros(ROWS).long(), 1)
        assert verdicts.proved.tolist() == [robust] * ROWS
        assert robust or model.predict(verdicts.points.numpy()).all()


@pytest.mark.parametrize("form", ["bytes", "levels"])
@pytest.mark.parametrize("kind", ["extra trees", "xgboost", "lightgbm", "logistic"])
def test_arrays_on_a_grid(kind, form):
    x = np.random.default_rng(0).integers(0, 16, (200, 3)).astype(np.uint8)
    y = (x.sum(1) > 22).astype(int)
    step = 1 if form == "bytes" else 1 / 15
    x, threat = (x, {"bounds": (0, 15)}) if form == "bytes" else (x.astype(np.float32) / 15, {"levels": 16})
    problem, region = posed((TREES | LINEAR)[kind]().fit(x, y), x, radii=[step], **threat)
    offsets = torch.tensor(list(itertools.product([-step, 0, step], repeat=3)))
    every = torch.stack([region.project(region.clean + offset) for offset in offsets], 1)
    check(problem, region, Goal(), y[:ROWS], list(every))


def cloud(classes=2):
    x = np.random.default_rng(0).uniform(0.3, 0.7, (120, 4))
    return x, x[:, :classes].argmax(1)


def test_xgboost_is_read_up_to_its_best_iteration():
    x, y = cloud()
    model = xgboost(n_estimators=30, early_stopping_rounds=10).fit(x, y, eval_set=[(x, 1 - y)], verbose=False)
    prover = estimator_prover(posed(model, x, radii=[0.1])[0].model, Goal(), NORMS["linf"])
    margins = prover.margins(torch.tensor(x), torch.zeros(len(x)).long())
    assert margins.numpy() == pytest.approx(model.predict(x, output_margin=True), abs=1e-5)


def test_the_greedy_search_moves_as_many_columns_as_it_takes():
    x = np.array(list(itertools.product([0.25, 0.75], repeat=4)) * 20)
    model = xgboost(n_estimators=40, max_depth=1).fit(x, (x > 0.5).sum(1) > 2)
    problem, region = posed(model, np.full((ROWS, 4), 0.25), radii=[0.6])
    verdicts = estimator_prover(problem.model, Goal(), NORMS["linf"]).decide(region, torch.zeros(ROWS).long(), 0)
    assert model.predict(verdicts.points.numpy()).all()


def test_a_solver_that_runs_out_of_time_proves_nothing():
    x, y = cloud()
    problem, region = posed(xgboost(n_estimators=30).fit(x, y), x, radii=[0.05])
    prover = estimator_prover(problem.model, Goal(targeted=True), NORMS["linf"])
    targets = torch.tensor(1 - y[:ROWS])
    out_of_time = OptimizeResult(x=None, status=1, message="Time limit reached.")
    with without_greedy_search(), mock.patch("scipy.optimize.milp", return_value=out_of_time) as solver:
        proved = prover.decide(region, targets, 10).proved
    assert solver.called
    assert proved.tolist() == prover.decide(region, targets, 0).proved.tolist()


def test_wrappers_are_seen_through():
    x, y = cloud()
    search = GridSearchCV(linear_model.LogisticRegression(), {"C": [1, 10]}, cv=2).fit(x, y)
    model = FixedThresholdClassifier(FrozenEstimator(search), threshold=0.6).fit(x, y)
    problem, region = posed(model, x, radii=[0.02])
    offsets = torch.tensor(list(itertools.product([-1.0, 1.0], repeat=4)))
    corners = torch.stack([region.project(region.clean + offset) for offset in offsets], 1)
    check(problem, region, Goal(), y[:ROWS], list(corners))


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_linear_verdicts_follow_the_closed_form(norm, dual):
    x, y = cloud()
    model = make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()).fit(x, y)
    slope = np.linalg.norm(model[1].coef_[0] / model[0].scale_, dual)
    distances, labels = np.abs(model.decision_function(x[:ROWS])) / slope, model.predict(x[:ROWS])
    for factor in (0.999, 1.001):
        problem, region = posed(model, x[:ROWS], radii=[factor * distances[:, None]], norm=norm)
        verdicts = estimator_prover(problem.model, Goal(), NORMS[norm]).decide(region, torch.tensor(labels), 0)
        assert verdicts.proved.tolist() == [factor < 1] * ROWS
        assert factor < 1 or (model.predict(verdicts.points.numpy()) != labels).all()


@pytest.mark.parametrize(("eps", "robust"), [(0.499, True), (0.501, False)])
def test_a_ball_spends_elsewhere_what_the_bounds_cut_off(eps, robust):
    model = linear_model.LogisticRegression().fit([[0, 0], [1, 1]], [0, 1])
    model.coef_, model.intercept_ = np.array([[10.0, 1.0]]), np.array([-10.4])
    problem, region = posed(model, np.tile([0.7, 0.0], (ROWS, 1)), radii=[eps], norm="l2")
    verdicts = estimator_prover(problem.model, Goal(), NORMS["l2"]).decide(region, torch.zeros(ROWS).long(), 0)
    assert verdicts.proved.tolist() == [robust] * ROWS
    assert robust or model.predict(verdicts.points.numpy()).all()


class L3Ball(SmoothBall):
    name, order = "l3", 3.0


def test_a_new_norm_is_proved_soundly_or_not_at_all(monkeypatch):
    monkeypatch.setitem(NORMS, "l3", L3Ball)
    x, y = cloud()
    model = linear_model.LogisticRegression().fit(x, y)
    distances = np.abs(model.decision_function(x[:ROWS])) / np.linalg.norm(model.coef_[0], 1.5)
    labels = torch.tensor(model.predict(x[:ROWS]))
    for factor in (0.5, 1.001):
        problem, region = posed(model, x[:ROWS], radii=[factor * distances[:, None]], norm="l3")
        verdicts = estimator_prover(problem.model, Goal(), L3Ball).decide(region, labels, 1)
        assert verdicts.proved.tolist() == [factor < 1] * ROWS
    with pytest.raises(NoProof, match="norm l3"):
        estimator_prover(posed(TREES["tree"]().fit(x, y), x, radii=[0.1])[0].model, Goal(), L3Ball)


class Reaching(LinfBall):
    """Its values may go beyond `low` and `high`, and it does not tell the provers how."""

    def hull(self):
        return self.low.double() - 1, self.high.double() + 1


@pytest.mark.parametrize("kind", ["tree", "logistic"])
def test_constraints_that_a_space_does_not_describe_stop_a_proof(kind):
    x, y = cloud()
    problem, region = posed((TREES | LINEAR)[kind]().fit(x, y), x, radii=[0.001])
    with pytest.raises(NoProof, match="constraints of Reaching"):
        estimator_prover(problem.model, Goal(), Reaching).decide(Reaching(**vars(region)), torch.tensor(y[:ROWS]), 1)


class Contrary(tree.DecisionTreeClassifier):
    def predict(self, x):
        return 1 - super().predict(x)


class Stricter(Goal):
    pass


def before_a_line(step):
    return make_pipeline(step, linear_model.LogisticRegression())


@pytest.mark.parametrize(
    ("model", "goal", "norm", "named"),
    [
        (Contrary(), Goal(), "linf", "Contrary"),
        (ensemble.AdaBoostClassifier(n_estimators=2), Goal(), "linf", "AdaBoost"),
        (TREES["tree"](), Stricter(), "linf", "Stricter"),
        (TREES["tree"](), Goal(), "l2", "l2"),
        (svm.SVC(), Goal(), "linf", "linear kernel"),
        (svm.LinearSVC(), Threshold(), "linf", "threshold on LinearSVC"),
        (before_a_line(PCA(2)), Goal(), "linf", "PCA"),
        (before_a_line(preprocessing.FunctionTransformer(np.sin)), Goal(), "linf", "FunctionTransformer"),
        (before_a_line(preprocessing.MinMaxScaler(clip=True)), Goal(), "linf", "clip"),
        (before_a_line(SimpleImputer(missing_values=0.5)), Goal(), "linf", "missing_values"),
        (ensemble.GradientBoostingClassifier(n_estimators=2, init=TREES["tree"]()), Goal(), "linf", "init"),
        (XGBClassifier(booster="gblinear", n_estimators=2, n_jobs=1), Goal(), "linf", "gblinear"),
        (xgboost(objective="binary:hinge"), Goal(), "linf", "hinge"),
        (lightgbm(linear_tree=True), Goal(), "linf", "linear_tree"),
        (lightgbm(pred_early_stop=True), Goal(), "linf", "pred_early_stop"),
    ],
)
def test_what_is_not_understood_is_named(model, goal, norm, named):
    x, y = cloud()
    problem, _ = posed(model.fit(x, y), x, radii=[0.1])
    with pytest.raises(NoProof, match=named):
        estimator_prover(problem.model, goal, NORMS[norm])
