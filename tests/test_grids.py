"""A curve goes under one grey level where the model takes floats, and claims nothing there where it cannot."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Around, Linear
from PIL import Image
from sklearn.tree import DecisionTreeClassifier

import jostle
from jostle.cli import main
from jostle.report import charts

MODEL = Linear((3, 16, 16), classes=3)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """Ten pictures, of which six fall within one grey level, with their labels, distances and folder."""
    pixels = torch.randint(256, (300, 3, 16, 16), generator=torch.Generator().manual_seed(0)).byte()
    labels = MODEL(pixels / 255).argmax(1)
    true = MODEL.distances(pixels / 255, labels, "linf")
    near, far = ((true > 0.1 / 255) & (true < 0.8 / 255)).nonzero()[:6, 0], (true > 2 / 255).nonzero()[:4, 0]
    taken, folder = torch.cat([near, far]), tmp_path_factory.mktemp("photos")
    for number, picture in enumerate(pixels[taken]):
        Image.fromarray(picture.permute(1, 2, 0).numpy()).save(folder / f"{number}.png")
    return pixels[taken], labels[taken], true[taken], folder


def answer_to(file):
    return int(MODEL(torch.tensor(np.array(Image.open(file))).permute(2, 0, 1)[None] / 255).argmax())


def test_files_are_searched_under_one_level_and_written_as_real_examples(case, tmp_path):
    _, labels, true, folder = case
    report = jostle.evaluate(MODEL, folder, labels, effort="quick", out=tmp_path)
    assert report.distance.tolist() == pytest.approx(true.tolist(), rel=0.02)
    assert report.accuracy_at(0.9 / 255) == 0.4 and "10 of 10 examples still fool" in str(report)
    listed = pd.read_csv(tmp_path / "examples/labels.csv")
    assert all(answer_to(tmp_path / "examples" / file) != label for file, label in zip(listed.file, listed.label))
    assert jostle.load(tmp_path).examples["inputs"] == list(range(10)) and jostle.verify(tmp_path, MODEL).passed


def test_an_example_that_rounding_undoes_is_not_written(case, tmp_path):
    _, labels, _, folder = case

    def fooled_between_levels(batch):
        between = (255 * batch - (255 * batch).round()).abs().flatten(1).amax(1)
        return torch.stack([torch.full_like(between, 0.2), between], 1)

    report = jostle.evaluate(fooled_between_levels, folder, 0 * labels, effort="quick", budget=150, out=tmp_path)
    assert report.distance.isfinite().all() and report.examples["written"] == 0 == len(list(tmp_path.rglob("*.png")))


@pytest.mark.parametrize("takes", ["0 to 1", "0 to 255", "either, by the dtype"])
def test_uint8_in_memory_is_searched_under_one_level(case, takes):
    pixels, labels, true, _ = case

    def model(batch):
        return MODEL(batch / 255 if takes == "0 to 255" or batch.dtype == torch.uint8 else batch)

    if takes == "0 to 1":
        model = Around(MODEL, lambda net, batch: net(torch.nn.functional.elu(batch)))  # It raises on uint8.
    report = jostle.evaluate(model, pixels, labels, effort="quick")
    assert report.distance.tolist() == pytest.approx((255 * true).tolist(), rel=0.02)


def test_l0_keeps_the_grid_beside_a_norm_that_leaves_it(case):
    pixels, labels = case[0][:2], case[1][:2]
    report = jostle.evaluate(
        lambda batch: MODEL(batch / 255), pixels, labels, norm="linf,l0", effort="quick", budget=200
    )
    assert report.by_norm["l0"].adversarial.dtype == torch.uint8
    assert 0 < (report.adversarial - pixels).abs().max() < 1


def test_a_model_of_bytes_stops_at_one_level_and_claims_nothing_below(case, tmp_path):
    pixels, labels, true, folder = case
    file, shipped = (
        tmp_path / "bytes.onnx",
        Around(MODEL, lambda net, batch: (batch.float().flatten(1) / 255 - 0.5) @ net.weight.T.float()),
    )
    torch.onnx.export(shipped, (pixels,), file, input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False)
    report = jostle.evaluate(file, folder, labels, effort="quick")
    assert (255 * report.distance).round().tolist() == (255 * true).ceil().tolist()
    assert report.queries[:6].max() < report.queries[6:].min() / 2
    assert (report.accuracy_at(0), report.accuracy_at(1 / 255)) == (1, 0.4)
    with pytest.raises(jostle.InputError, match="nothing under one step"):
        report.accuracy_at(0.9 / 255)
    words = " ".join(str(report).split())
    assert "only 8-bit values" in words and "under 1/255, one step of the grid, at which 6 inputs" in words
    start, height = charts.whole_curve(report).points[0]
    assert start > charts.LEFT and height == charts.height(0.4)
    with pytest.raises(jostle.InputError, match="only 8-bit"):
        jostle.evaluate(file, folder, labels, levels="off")


def test_explicit_levels_keep_the_grid(case):
    _, labels, _, folder = case
    report = jostle.evaluate(MODEL, folder, labels, levels=256, effort="quick")
    assert report.distance.min() == pytest.approx(1 / 255, rel=1e-3) and "Robust accuracy at 0." not in str(report)


def test_levels_off_allows_a_radius_under_one_level(case, tmp_path, monkeypatch):
    pixels, labels, true, folder = case
    result = jostle.attack(lambda batch: MODEL(batch / 255), pixels, labels, eps=0.9, levels="off", method="pgd")
    assert torch.equal(result.success, true < 0.9 / 255)
    with pytest.raises(jostle.InputError, match="did you mean 8"):
        jostle.attack(lambda batch: MODEL(batch / 255), pixels, labels, eps=8 / 255, levels="off")
    with pytest.raises(jostle.InputError, match="or 'off'"):
        jostle.attack(MODEL, folder, labels, eps=8 / 255, levels="none")
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=pixels, y=labels)
    (tmp_path / "run.toml").write_text('levels = "off"\neps = "0.9/255"\neffort = "quick"\nout = "run"')
    assert main(["evaluate", "test_grids:MODEL", "data.npz", "--config", "run.toml"]) == 0
    report = jostle.load("run")
    assert report.robust_accuracy == 0.4 and (report.examples["written"], report.examples["rejected"]) == (0, 6)


def test_accuracy_at_agrees_with_a_run_on_whole_numbers():
    table = pd.DataFrame({"count": np.arange(21)})
    tree = DecisionTreeClassifier().fit(table, table["count"] > 10)
    curve = jostle.evaluate(tree, table, budget=200)
    for percent in (0.001, 10, 16):
        run = jostle.evaluate(tree, table, eps=f"{percent}%", budget=50)
        assert curve.accuracy_at(percent / 100) == pytest.approx(run.proved_accuracy)


def test_accuracy_at_agrees_with_a_run_on_a_fine_grid():
    x = (60_000 + torch.arange(5.0))[:, None] / 65_535
    report = jostle.evaluate(lambda v: 60_004.5 - 65_535 * v.double(), x, levels=65_536, effort="quick")
    assert [report.accuracy_at(steps / 65_535) for steps in (1, 2, 2.9, 3)] == [0.8, 0.6, 0.6, 0.4]
