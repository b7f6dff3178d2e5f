"""Whether a model takes 8-bit data from 0 to 1 or from 0 to 255 is settled from its answers, or refused."""

import numpy as np
import pytest
import torch
from helpers import Around, Recorder, sealed
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from torch.utils.data import DataLoader, TensorDataset

import jostle

LEVELS = 12
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def case(digits):
    net, x, y = digits
    return net, (x[:24] * 255).round().byte(), y[:24]


def as_data(form, pixels, labels, folder):
    """Return the keywords for the data in this form, with eps on that form's own scale."""
    if form == "array":
        return {"x": pixels.numpy(), "y": labels, "eps": LEVELS}
    if form == "loader":
        return {"x": DataLoader(TensorDataset(pixels, labels), batch_size=5), "eps": LEVELS}
    if form == "file":
        np.savez(folder / "data.npz", x=pixels, y=labels)
        return {"x": folder / "data.npz", "eps": LEVELS / 255}
    for number, picture in enumerate(pixels):
        Image.fromarray(picture[0].numpy()).save(folder / f"{number:02}.png")
    return {"x": folder, "y": labels, "eps": LEVELS / 255}


def taking(white, net):
    return Around(net, lambda net, batch: net(batch.float() / white))


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize(
    ("kind", "form"),
    [("module", "loader"), ("module", "images"), ("function", "array"), ("onnx", "array"), ("onnx", "file")],
)
def test_a_network_gets_its_own_scale(case, tmp_path, kind, form, white):
    net, pixels, labels = case
    model = taking(white, net)
    if kind == "onnx":
        file = tmp_path / "net.onnx"
        torch.onnx.export(model, (pixels / 1,), file, input_names=["x"], dynamic_axes={"x": {0: "n"}}, dynamo=False)
        model = file
    model = sealed(model) if kind == "function" else model
    data = as_data(form, pixels, labels, tmp_path)
    report = jostle.evaluate(model, out=tmp_path / "run", effort="quick", budget=120, **data)
    levels = torch.as_tensor(report.adversarial).float() * (1 if data["eps"] == LEVELS else 255)
    assert (levels - pixels).abs().max().round() == LEVELS
    assert report.clean_accuracy == pytest.approx((net(pixels / 255).argmax(1) == labels).float().mean().item())
    assert (net(levels / 255).argmax(1) == labels).tolist() == report.robust.tolist()
    assert 0 < report.robust_accuracy < report.clean_accuracy and jostle.verify(tmp_path / "run", model).passed


@pytest.mark.parametrize("form", ["array", "file"])
@pytest.mark.parametrize("white", [1, 255])
def test_an_estimator_is_proved_on_the_scale_that_it_was_fitted_on(case, tmp_path, form, white):
    _, pixels, labels = case
    rows = pixels.flatten(1)
    fitted_on = rows.numpy() / 255 * white
    model = DecisionTreeClassifier(random_state=0).fit(fitted_on, labels)
    report = jostle.evaluate(model, out=tmp_path / "run", budget=100, **as_data(form, rows, labels, tmp_path))
    stated = jostle.evaluate(
        model, fitted_on, labels, eps=LEVELS / 255 * white, bounds=(0, white), levels=256, budget=100
    )
    assert report.clean_accuracy == 1 and report.proved_accuracy == stated.proved_accuracy == report.robust_accuracy < 1
    assert jostle.verify(tmp_path / "run", model).passed


def test_a_linear_model_of_bytes_that_is_as_accurate_in_the_dark_is_refused(case, tmp_path):
    _, pixels, labels = case
    rows = pixels.flatten(1)
    model = LinearSVC().fit(rows, labels)
    assert model.score(rows / 255, labels) == 1
    with pytest.raises(jostle.InputError, match="--bounds 0,255"):
        jostle.evaluate(model, **as_data("file", rows, labels, tmp_path))


def test_a_model_of_bytes_gets_whole_numbers(case, tmp_path):
    net, pixels, labels = case
    model = Recorder(taking(255, net))
    jostle.attack(model, budget=10, **as_data("images", pixels, labels, tmp_path))
    assert model.batches[-1].max() == 255 and torch.equal(model.batches[-1], model.batches[-1].round())


def test_a_network_that_rejects_uint8_gets_floats(case):
    net, pixels, _ = case
    result = jostle.attack(net, pixels, eps=40, method="pgd")
    fooled = net(result.adversarial / 255).argmax(1) != net(pixels / 255).argmax(1)
    assert result.adversarial.dtype == torch.uint8 and fooled.any() and torch.equal(fooled, result.success)


def test_doubt_without_labels_is_refused_and_bounds_end_it(case, tmp_path):
    net, pixels, labels = case
    folder = as_data("images", pixels, labels, tmp_path)["x"]
    with pytest.raises(jostle.InputError, match="--bounds 0,255"):
        jostle.attack(taking(255, net), folder, eps=LEVELS / 255)
    assert jostle.attack(taking(255, net), folder, eps=60, bounds=(0, 255), method="pgd").success.any()
    rows = pixels.flatten(1).numpy()
    with pytest.raises(jostle.InputError, match="x / 255"):
        jostle.attack(LogisticRegression().fit(rows / 255, labels), rows, eps=LEVELS)


def test_adversarial_examples_do_not_argue_for_another_scale(case):
    _, pixels, labels = case
    rows = pixels.flatten(1).numpy()
    model = LogisticRegression(max_iter=300).fit(rows, labels)
    examples = jostle.evaluate(model, rows, labels, eps=90, effort="quick", budget=100).adversarial
    assert jostle.evaluate(model, examples, labels, eps=0).clean_accuracy == model.score(examples, labels) < 0.2
