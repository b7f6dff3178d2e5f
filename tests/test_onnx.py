"""An exported file gets the figure of the model that it came from."""

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from helpers import Around
from onnxruntime import quantization
from skl2onnx import to_onnx
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from table_helpers import ODD, WAVE, cycled, encoding_pipeline, evaluate, fit

import jostle
from jostle.fingerprint import Fingerprint
from jostle.models.adapters.onnx.model import Onnx

SETTINGS = {"eps": 20 / 255, "budget": 1500, "effort": "quick"}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def export(model, example, path, dynamic=True):
    axes = {"pixels": {0: "rows"}} if dynamic else None
    torch.onnx.export(model.eval(), (example,), path, input_names=["pixels"], dynamic_axes=axes, dynamo=False)
    return path


@pytest.fixture(scope="module")
def case(digits, tmp_path_factory):
    """A net for colour pictures, its inputs on the 8-bit grid, and its plain export's report."""
    net, x, y = digits
    model, x = Around(net, lambda net, x: net(x.mean(1))), (x[:40].repeat(1, 3, 1, 1) * 255).round() / 255
    file = export(model, x, tmp_path_factory.mktemp("onnx") / "plain.onnx")
    return model, x, y[:40], file, jostle.evaluate(file, x, y[:40], levels=256, **SETTINGS)


def test_the_figure_is_that_of_torch(case):
    model, x, y, _, report = case
    exact = jostle.evaluate(model, x, y, levels=256, **SETTINGS)
    assert report.verdict == "consistent" and 10 < exact.robust.sum() < 35
    assert abs(report.robust.sum() - exact.robust.sum()) <= 1
    assert not report.findings and report.queries.sum() < 1.2 * exact.queries.sum()


def test_a_defence_inside_a_graph_is_passed_through(case, tmp_path):
    model, x, y, _, plain = case
    file = export(Around(model, lambda model, x: model((x * 255).round() / 255)), x, tmp_path / "rounded.onnx")
    report = jostle.evaluate(file, x, y, levels=256, **SETTINGS)
    assert (
        report.verdict == "masked" and report.broken_by["through"] >= 10 and report.robust.sum() == plain.robust.sum()
    )


def test_an_unknown_operator_is_named_and_the_run_goes_on(case, tmp_path):
    model, x, y, _, plain = case
    file = export(Around(model, lambda model, x: model(x) + 0 * x[:, :1, :3, :3].det()), x, tmp_path / "odd.onnx")
    report = jostle.evaluate(file, x, y, levels=256, **SETTINGS)
    assert "Det" in str(report) and report.estimated_floor * 40 <= plain.robust.sum() <= report.robust.sum()


def test_channels_last_bytes(case, tmp_path):
    model, x, y, _, plain = case
    shipped = Around(model, lambda model, pixels: model(pixels.permute(0, 3, 1, 2).float() / 255))
    file = export(shipped, (x * 255).byte().permute(0, 2, 3, 1), tmp_path / "bytes.onnx")
    assert torch.equal(jostle.evaluate(file, x, y, out=tmp_path / "run", **SETTINGS).robust, plain.robust)
    assert len(jostle.verify(tmp_path / "run", file).confirmed) == sum(plain.broken_by.values())


@pytest.mark.parametrize("rows", [1, 16])
def test_a_fixed_batch(case, tmp_path, rows):
    model, x, y, _, plain = case
    file = export(model, x[:rows], tmp_path / "fixed.onnx", dynamic=False)
    assert torch.equal(jostle.evaluate(file, x, y, levels=256, **SETTINGS).robust, plain.robust)


def test_int8(case, tmp_path):
    _, x, y, file, plain = case
    quantization.quantize_dynamic(file, tmp_path / "int8.onnx")
    report = jostle.evaluate(tmp_path / "int8.onnx", x, y, levels=256, **SETTINGS)
    assert report.verdict == "consistent" and abs(report.robust.sum() - plain.robust.sum()) <= 3


@pytest.mark.parametrize("save", ["npz", "npy", "safetensors"])
def test_array_files_of_bytes_with_channels_last(case, tmp_path, save):
    from safetensors.numpy import save_file

    model, x, y, _, _ = case
    pixels, file = (x * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy(), tmp_path / f"data.{save}"
    np.savez(tmp_path / "data.npz", X=pixels, Y=y)
    np.save(tmp_path / "data.npy", pixels)
    np.save(tmp_path / "y.npy", y)
    save_file({"images": pixels, "labels": y.numpy()}, tmp_path / "data.safetensors")
    report = jostle.evaluate(model, file, tmp_path / "y.npy" if save == "npy" else None, **SETTINGS)
    assert torch.equal(report.adversarial, jostle.evaluate(model, x, y, levels=256, **SETTINGS).adversarial)


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("values", [np.arange(10) * 10 + 5, np.array(list("jihgfedcba"))], ids=["numbers", "text"])
def test_converted_estimators(digits, tmp_path, zipmap, values):
    x, y = digits[1].flatten(1).numpy(), values[digits[2]]
    estimator = LogisticRegression(max_iter=500).fit(x, y)
    (tmp_path / "m.onnx").write_bytes(to_onnx(estimator, x[:1], options={"zipmap": zipmap}).SerializeToString())
    result = jostle.attack(tmp_path / "m.onnx", x, y, eps=0.15, budget=300)
    assert 10 < result.success.sum() < 60 and (result.success == (estimator.predict(result.adversarial) != y)).all()


def test_the_wrong_shape_is_named(case):
    with pytest.raises(jostle.InputError, match=r"takes inputs of shape \(3, 8, 8\).*\(3, 4, 16\)"):
        jostle.evaluate(case[3], torch.rand(4, 3, 4, 16), eps=0.1)


def test_an_archive_that_unpacks_to_too_much(case, tmp_path, monkeypatch):
    monkeypatch.setattr("jostle.domains.arrays.files.MOST_UNPACKED", 2**20)
    np.savez_compressed(tmp_path / "big.npz", x=np.zeros((9000, 3, 8, 8)), y=np.zeros(9000))
    with pytest.raises(jostle.InputError, match=r"limit for \.npz"):
        jostle.evaluate(case[3], tmp_path / "big.npz", eps=0.1)


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [
        (SVC(), [5, 7]),
        (SVC(), ["a", "b", "c", "d"]),
        (BaggingClassifier(n_estimators=2, random_state=0), ["no", "yes"]),
        (VotingClassifier([("only", LogisticRegression())], voting="soft", flatten_transform=False), [5, 7, 9]),
        (StackingClassifier([("only", LogisticRegression())], cv=2), ["no", "yes"]),
    ],
)
def test_the_label_output_decides(tmp_path, estimator, classes):
    x, y = np.c_[WAVE, WAVE[::-1]].astype("float32"), np.array(classes)[WAVE.argsort().argsort() * len(classes) // 24]
    options = {} if isinstance(estimator, SVC) else {"zipmap": False}
    (tmp_path / "m.onnx").write_bytes(to_onnx(estimator.fit(x, y), x[:1], options=options).SerializeToString())
    report = jostle.evaluate(tmp_path / "m.onnx", x, y, eps=0.3, bounds=(-2, 2), budget=200, effort="quick")
    assert report.robust_accuracy < report.clean_accuracy == pytest.approx(estimator.score(x, y))


def test_renamed_columns_and_the_graphs_own_categories(tmp_path):
    table = pd.DataFrame({"len (cm)": WAVE, "zip": cycled("01234", "00501"), "job": cycled(*"abc"), "y": ODD})
    plain = table.rename(columns={"len (cm)": "len__cm_"}).astype({"len__cm_": "float32", "zip": object, "job": object})
    graph = to_onnx(fit(encoding_pipeline("job", "zip"), plain), plain.drop(columns="y")[:1])
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    table[table.y == 0].to_csv(tmp_path / "t.csv", index=False)
    features = {"columns": {"len (cm)": {"immutable": True}}}
    report = evaluate(tmp_path / "m.onnx", tmp_path / "t.csv", features=features)
    assert (report.clean_accuracy, report.robust_accuracy, report.changed_columns["len (cm)"]) == (1, 0, 0)


def test_external_weights_are_part_of_the_identity(case, tmp_path):
    file, weights = tmp_path / "m.onnx", tmp_path / "m.data"
    assert Onnx(case[3]).card.identity == str(Fingerprint(case[3].read_bytes(), None))
    onnx.save(onnx.load(case[3]), file, save_as_external_data=True, location=weights.name)
    before = Onnx(file).card.identity
    weights.write_bytes(bytes(8) + weights.read_bytes()[8:])
    assert Onnx(file).card.identity != before


@pytest.mark.parametrize("names", [["output", "linear_1"], ["a", "b"], ["reject_score", "logits"]])
def test_several_outputs_that_could_be_the_scores(case, tmp_path, names):
    model, x, y, _, plain = case
    both = Around(model, lambda model, x: (x.flatten(1)[:, :16], model(x))).eval()
    torch.onnx.export(both, (x,), tmp_path / "m.onnx", output_names=names, dynamo=False)
    with pytest.raises(jostle.InputError, match="--output-name"):
        Onnx(tmp_path / "m.onnx")
    assert jostle.evaluate(Onnx(tmp_path / "m.onnx", names[1]), x, y, eps=0).clean_accuracy == plain.clean_accuracy
