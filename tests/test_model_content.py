"""A model's fingerprint changes with all that its answers depend on, and with nothing else."""

import copy
import functools
import json
import os
import pickle
import subprocess
import sys
from dataclasses import asdict

import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from torch import nn

from jostle.models.identity.content import content_of
from jostle.models.loading import as_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X = pd.DataFrame(np.random.default_rng(0).random((60, 2)), columns=["a", "b"])
Y, OTHER_Y = (X.a > 0.5).astype(int), (X.a + X.b > 1).astype(int)


def catboost_classifier():
    catboost = pytest.importorskip("catboost")
    return catboost.CatBoostClassifier(iterations=2, verbose=False, allow_writing_files=False, thread_count=1)


def pipeline():
    columns = make_column_transformer((StandardScaler(), ["a"]), (FunctionTransformer(np.sin), ["b"]))
    return make_pipeline(columns, LogisticRegression())


ESTIMATORS = {
    "forest": lambda: RandomForestClassifier(2, random_state=0),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=2, random_state=0),
    "histograms": lambda: HistGradientBoostingClassifier(max_iter=2, random_state=0),
    "neighbours": KNeighborsClassifier,
    "kernel": lambda: SVC(random_state=0),
    "search": lambda: GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2),
    "pipeline": pipeline,
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=2, n_jobs=1),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1),
    "catboost": catboost_classifier,
}


def assert_same(one, other):
    assert content_of(one).code and content_of(one) == content_of(other)


def assert_other_values(one, other):
    assert content_of(one).differences(content_of(other))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_estimators(kind):
    fitted, again, retrained = (ESTIMATORS[kind]().fit(X, y) for y in (Y, Y, OTHER_Y))
    again.predict(X)
    assert_same(fitted, again)
    assert_same(as_model(fitted), pickle.loads(pickle.dumps(fitted)))
    assert_other_values(fitted, retrained)
    assert_same(fitted.predict, again.predict)
    assert_other_values(functools.partial(fitted.predict), functools.partial(retrained.predict))


def test_a_pipeline_of_words_through_skops():
    rows = pd.DataFrame({"job": ["cook", "pilot"] * 3, "note": ["very late", "on time"] * 3})
    columns = make_column_transformer((OneHotEncoder(), ["job"]), (TfidfVectorizer(), "note"))
    model = make_pipeline(columns, LogisticRegression()).fit(rows, [0, 1] * 3)
    saved = skops.io.dumps(model)
    assert_same(model, skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved)))


@pytest.mark.parametrize(("kind", "suffix"), [("xgboost", "json"), ("xgboost", "ubj"), ("lightgbm", "txt")])
def test_the_files_of_boosters(kind, suffix, tmp_path):
    boosters, files = [], [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for y, file in zip((Y, OTHER_Y), files):
        fitted = ESTIMATORS[kind]().fit(X, y)
        boosters.append(fitted.get_booster() if kind == "xgboost" else fitted.booster_)
        boosters[-1].save_model(file)
    assert_same(as_model(files[0]), as_model(boosters[0]))
    assert_other_values(as_model(files[0]), as_model(files[1]))


def test_the_threshold_of_catboost():
    fitted = catboost_classifier().fit(X, Y)
    stricter = fitted.copy()
    stricter.set_probability_threshold(0.9)
    assert_other_values(fitted, stricter)


class Net(nn.Module):
    def __init__(self, buffer=1.0, tensor=1.0, number=1.0):
        super().__init__()
        self.register_buffer("buffer", torch.full((2,), buffer), persistent=False)
        self.tensor, self.number = torch.full((2,), tensor), number

    def forward(self, x):
        return x * self.buffer * self.tensor * self.number


def frozen(module, path):
    torch.jit.freeze(torch.jit.script(module.eval())).save(path)
    return as_model(path)


def exported(module, path):
    torch.export.save(torch.export.export(module, (torch.ones(3, 2),)), path)
    return as_model(path)


FORMS = {
    "module": lambda module, _: module,
    "method": lambda module, _: module.forward,
    "partial": lambda module, _: functools.partial(module),
    "scripted": lambda module, _: torch.jit.script(module),
    "traced": lambda module, _: torch.jit.trace(module, torch.ones(3, 2)),
    "frozen": frozen,
    "exported": exported,
}


@pytest.mark.parametrize("form", FORMS)
def test_what_a_state_dict_leaves_out(form, tmp_path):
    def made(name, **values):
        return FORMS[form](Net(**values), tmp_path / f"{name}.pt2")

    first = made("first")
    assert_same(first, made("again"))
    for name in ("buffer", "tensor"):
        assert_other_values(first, made(name, **{name: 2.0}))
    assert content_of(first) != content_of(made("number", number=2.0))


def test_the_code_of_a_module_and_what_it_refers_to():
    def defined(body, **names):
        namespace = {"nn": nn, "__name__": "nets", **names}
        exec(f"class Net(nn.Module):\n def forward(self, x): return {body}", namespace)
        return content_of(namespace["Net"]())

    assert defined("x * scale", scale=2).is_surely(defined("x * scale", scale=2))
    assert not defined("x * scale", scale=2).is_surely(defined("x * scale", scale=3))
    assert not defined("x * 2").is_surely(defined("x * 3"))
    assert not defined("f(x)", f=lambda x: x + 1).is_surely(defined("f(x)", f=lambda x: x - 1))
    for reads_elsewhere in (defined("x * float(os.environ['A'])", os=os), defined("x * len(open('a').read())")):
        assert not reads_elsewhere.is_surely(reads_elsewhere)


def test_hooks_and_the_settings_of_layers():
    net = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(0.1))
    hooked, steeper = copy.deepcopy(net), copy.deepcopy(net)
    assert_same(net, hooked.eval())
    hooked.register_forward_hook(lambda *arguments: -arguments[-1])
    steeper[1].negative_slope = 0.2
    assert not content_of(net).is_surely(content_of(hooked))
    assert content_of(net).differences(content_of(steeper)) == {"LeakyReLU.negative_slope"}


def test_a_function_has_none():
    assert content_of(lambda x: x) is None


def several_contents():
    module = Net()
    module.words = {"one", "two", "three"}
    models = [module, *(ESTIMATORS[kind]().fit(X, Y) for kind in ("forest", "pipeline", "xgboost", "lightgbm"))]
    return [asdict(content_of(model)) for model in models]


def test_another_process_gives_the_same():
    program = f"import json, {__name__} as tests; print(json.dumps(tests.several_contents()))"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=os.path.dirname(__file__))
    assert json.loads(printed) == several_contents()
