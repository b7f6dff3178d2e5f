"""Categories that a model keeps behind other steps, or does not list, never leave a false "exact"."""

import numpy as np
import pytest

import jostle

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, OneHotEncoder, QuantileTransformer  # noqa: E402

SHOPS = pd.DataFrame({"shop": np.arange(400) % 20})
FLAGGED = (SHOPS.shop == 17).astype(int)
FAR_FROM_FLAGGED = SHOPS.assign(y=FLAGGED)[:8]


def evaluated(model, rows=FAR_FROM_FLAGGED):
    return jostle.evaluate(model, rows, label="y", eps="10%", effort="quick", budget=100)


def encoder_behind(*steps):
    return make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"), LogisticRegression(C=100)).fit(SHOPS, FLAGGED)


def lightgbm_on(shops, labels):
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMClassifier(n_estimators=15, verbose=-1, n_jobs=1, min_data_per_group=5)
    return model.fit(shops, labels, categorical_feature=[0])


@pytest.mark.parametrize("step", [FunctionTransformer(np.log1p), QuantileTransformer(n_quantiles=50)])
def test_codes_behind_arithmetic_are_not_proved_as_numbers(step):
    model = encoder_behind(step)
    assert model.predict(pd.DataFrame({"shop": [17]})) == 1
    report = evaluated(model)
    assert report.proved_accuracy is None
    assert any("'shop' stand for categories" in note for note in report.notes)


def test_numbers_that_are_put_in_bins_are_still_proved():
    report = evaluated(encoder_behind(FunctionTransformer(np.log1p), KBinsDiscretizer(encode="ordinal")))
    assert report.proved_accuracy == 1


@pytest.mark.parametrize("hold", [lambda model: [model], lambda model: {0: model}])
def test_categories_are_found_in_a_wrappers_list_or_dict(hold):
    class Committee(ClassifierMixin, BaseEstimator):
        def fit(self, rows, labels):
            self.members = hold(encoder_behind())
            self.classes_, self.n_features_in_ = np.array([0, 1]), 1
            return self

        def predict(self, rows):
            return self.members[0].predict(pd.DataFrame(rows, columns=["shop"]))

    assert evaluated(Committee().fit(SHOPS, FLAGGED)).robust_accuracy == 0


def test_codes_too_rare_for_lightgbm_to_list_are_searched():
    shops = pd.DataFrame({"shop": np.r_[np.arange(300) % 3, np.arange(10, 110)]})
    is_rare = (shops.shop >= 10).astype(int)
    model = lightgbm_on(shops, is_rare)
    assert model.predict(shops[-1:]) == 1
    assert evaluated(model, shops.assign(y=is_rare)[:6]).robust_accuracy == 0


def test_no_code_is_made_up_where_lightgbm_lists_them_all():
    assert not any("stands for" in note for note in evaluated(lightgbm_on(SHOPS, FLAGGED)).notes)


def test_an_array_of_codes_is_refused_in_l0_too():
    shops = SHOPS.assign(other=0).to_numpy(float)
    with pytest.raises(jostle.InputError, match="as categories"):
        jostle.evaluate(lightgbm_on(shops, FLAGGED), shops[:8], np.zeros(8, int), eps=1, norm="l0", bounds=(0, 19))
