"""Every keyword, against every kind of data and model: it takes effect, or it is refused."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Recorder, causes, linear_case, sealed
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import TensorDataset

import jostle

MODEL, X, _ = linear_case(shape=(3, 6, 6), count=12)
X = (X * 255).round() / 255
Y, BYTES = MODEL(X).argmax(1), (X * 255).round().byte()
COLUMNS = [f"c{number}" for number in range(108)]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Flat(nn.Module):
    def forward(self, x):
        return ((x / 255 if x.dtype == torch.uint8 else x).flatten(1) - 0.5).float() @ MODEL.weight.T.float()


def _estimator():
    estimator = LogisticRegression()
    estimator.coef_, estimator.intercept_ = MODEL.weight.numpy(), -MODEL.weight.sum(1).numpy() / 2
    estimator.classes_, estimator.n_features_in_ = np.arange(4), 108
    return estimator


def _function(batch):
    return Flat()(torch.tensor(np.array(batch)) if not isinstance(batch, torch.Tensor) else batch).reshape(-1, 4)


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    np.savez(folder / "floats.npz", x=X, y=Y)
    np.savez(folder / "bytes.npz", x=BYTES, y=Y)
    for number, (pixels, label) in enumerate(zip(BYTES, Y.tolist())):
        (folder / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(folder / f"photos/{label}/{number}.png")
    torch.onnx.export(Flat(), (X,), folder / "m.onnx", input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False)
    table = pd.DataFrame(X.flatten(1).double().numpy(), columns=COLUMNS)
    data = {
        "tensor": {"x": X, "y": Y},
        "array": {"x": X.numpy(), "y": Y},
        "uint8": {"x": BYTES, "y": Y, "eps": 8},
        "dataset": {"x": TensorDataset(X, Y)},
        "float file": {"x": folder / "floats.npz"},
        "8-bit file": {"x": folder / "bytes.npz"},
        "images": {"x": folder / "photos"},
        "table": {"x": table, "y": Y, "eps": 0.03},
    }
    return data, {"module": Flat(), "function": _function, "onnx": folder / "m.onnx", "estimator": _estimator()}


KEYWORDS = {
    "eps": lambda base: {"eps": base["eps"] * 2},
    "norm": lambda base: {"norm": "l2"},
    "bounds": lambda base: {"bounds": (-1, 2)},
    "mask": lambda base: {"mask": torch.arange(6) > 2},
    "levels": lambda base: {"levels": 52, "eps": base["eps"] * 10 / 8},
    "mean and std": lambda base: {"mean": [-0.1], "std": [0.8]},
    "target": lambda base: {"target": 1},
    "budget": lambda base: {"budget": 5},
    "seed": lambda base: {"seed": 1},
    "output": lambda base: {"output": "labels"},
    "output_name": lambda base: {"output_name": "absent"},
    "surrogate": lambda base: {"surrogate": lambda x: Flat()(x / 255 if base["eps"] > 1 else x)},
    "features": lambda base: {"features": {"columns": {"c0": {"immutable": True}}}},
    "label": lambda base: {"label": "c0"},
    "class_names": lambda base: {"class_names": ["name", *"abcd"]},
    "method": lambda base: {"method": "square"},
}


@pytest.mark.parametrize("model", ["module", "function", "onnx", "estimator"])
@pytest.mark.parametrize("data", ["tensor", "array", "uint8", "dataset", "float file", "8-bit file", "images", "table"])
def test_no_keyword_is_ignored(kinds, data, model):
    base = {"model": kinds[1][model], "eps": 8 / 255, "budget": 12} | kinds[0][data]
    usual = np.asarray(jostle.attack(**base).adversarial, float)
    ignored = []
    for name, change in KEYWORDS.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = np.asarray(jostle.attack(**base | change(base)).adversarial, float)
        except jostle.InputError:
            continue
        ignored += [name] * (found.shape == usual.shape and np.array_equal(found, usual))
    assert not ignored


def quick(*arguments, **keywords):
    return jostle.evaluate(*arguments, effort="quick", **keywords)


@pytest.mark.parametrize(
    ("x", "keywords", "message"),
    [
        (X, {"eps": 0.031, "levels": 256}, "7/255 or 8/255"),
        (X, {"eps": 0.0078, "levels": 256}, "1/255 or 2/255"),
        (BYTES, {"eps": 2.5}, "2 or 3"),
        (X, {"eps": torch.tensor([0.001, *[8 / 255] * 5]), "levels": 256}, "only 0"),
        (X * 255, {"eps": 8 / 255, "bounds": (0, 255)}, "did you mean 8"),
        ((0.5 + X / 3).bfloat16(), {"eps": 0.0035}, "could not move"),
        (X * 1e9, {"eps": 1, "bounds": (0, 1e9)}, "could not move"),
        (X.permute(0, 2, 3, 1), {"eps": [0.01, 0.02, 0.03]}, "two things"),
        (X, {"eps": 0.1, "target": 0, "y": torch.zeros(12)}, "nothing to attack"),
    ],
)
def test_a_threat_that_cannot_be_searched_is_refused(x, keywords, message):
    with pytest.raises(jostle.InputError, match=message):
        quick(Flat(), x, **keywords)


def test_the_report_states_the_grey_levels():
    report = quick(MODEL, X, Y, eps=0.03, levels=256, mask=torch.arange(6) > 2)
    (threat,) = json.loads(report.json())["threat"]
    assert threat["steps"] == [7, 7] == [((report.adversarial - X) * 255).round().abs().max()] * 2
    for shown in (str(report), report.html()):
        assert "7 grey levels, within 0 to 1; 50.0% of the values fixed" in " ".join(shown.split())


def test_the_report_states_each_column():
    table = pd.DataFrame({"age": [20, 30, 45, 60], "income": [1.0, 2, 3, 11], "debt": [0.5, 1, 2, 3]})
    features = {"columns": {"debt": {"immutable": True}, "income": {"bounds": [0, 20]}}}
    report = quick(lambda rows: rows[["income"]].to_numpy() - 2.5, table, eps="10%", features=features, budget=100)
    for shown in (" ".join(str(report).split()), report.html()):
        assert all(words in shown for words in ("±4 (", "20 to 60 (from the data)", "±2 (", "0 to 20 (as you set"))
    assert [column["fixed"] for column in report.threat[0]["columns"]] == [False, False, True]


@pytest.mark.parametrize("scale", [1, 255])
@pytest.mark.parametrize("data", ["uint8", "8-bit file", "images"])
def test_8_bit_data_is_standardised_on_its_way(kinds, data, scale, tmp_path):
    mean, std = torch.tensor([0.4, 0.5, 0.6]), torch.tensor([0.2, 0.25, 0.3])

    def model(z):
        return MODEL(z * std.view(3, 1, 1) + mean.view(3, 1, 1))

    given = {"eps": 8 / 255, "mean": (mean * scale).tolist(), "std": (std * scale).tolist()} | kinds[0][data]
    report = quick(model, out=tmp_path, **given)
    assert report.clean_accuracy == 1
    assert 0 < report.robust.sum() == (MODEL.best_margins(X, Y, 8 / 255).amax(1) <= 0).sum() < 12
    assert len(jostle.verify(tmp_path, model).confirmed) == 12 - report.robust.sum()


def test_a_numpy_function_works_with_a_file(kinds):
    report = quick(sealed(MODEL), kinds[0]["float file"]["x"], eps=8 / 255, budget=600)
    assert report.verdict == "consistent" and report.robust.sum() == quick(MODEL, X, Y, eps=8 / 255).robust.sum()


def test_training_mode_is_noted_or_kept(digits):
    net, x, y = digits
    model = nn.Sequential(nn.Dropout(0.5), net).train()
    switched, kept = (quick(model, x, y, eps=0.01, budget=400, keep_mode=keep) for keep in (False, True))
    assert "--keep-mode" in str(switched) and "random_outputs" not in causes(switched)
    assert "random_outputs" in causes(kept) and kept.clean_accuracy < switched.clean_accuracy - 0.1
    net.eval()


def test_a_model_that_needs_other_preprocessing(zoo):
    net, (x, y) = zoo.load("cifar10_resnet20"), (part[:40] for part in zoo.data("cifar10"))
    raw = quick(net[1:], x, y, eps=8 / 255, budget=200)
    (finding,) = (finding for finding in raw.findings if finding.cause == "wrong_preprocessing")
    assert raw.verdict == "inconclusive" and "mean 0.4" in finding.summary
    modest = Recorder(zoo.load("cifar10_cnn_a_adv"))
    assert quick(modest, x, y, eps=2 / 255).verdict == "consistent" and 0 <= modest.rows.min() < modest.rows.max() <= 1


@pytest.mark.filterwarnings("error")
def test_unbounded_data_raises_no_warning():
    x = torch.linspace(-2, 2, 20)[:, None]
    assert quick(lambda v: v, x, eps=0.5, bounds=(-np.inf, np.inf)).robust_accuracy == 0.8


def test_a_file_of_one_class_is_not_near_chance():
    x = torch.linspace(0, 1, 20)[:, None]
    assert quick(lambda v: 10 * v - 5, x, torch.ones(20), eps=0.01).verdict == "consistent"


def test_escape_codes_in_a_message_stay_text(tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\n\x1b[2Ja.png,1\n")
    with pytest.raises(jostle.InputError) as raised:
        quick(MODEL, tmp_path, eps=8 / 255)
    assert "\x1b" not in str(raised.value) and r"\x1b[2Ja.png" in str(raised.value)


@pytest.mark.parametrize("name", ["mnist_fc2", "mnist_fc4"])
def test_a_plain_model_that_is_easily_broken_is_not_masked(zoo, name):
    x, y = zoo.data("mnist")
    assert quick(zoo.load(name), x[:20], y[:20], eps=0.1).verdict == "consistent"
