"""Each transform is checked against torchvision or Pillow, and the search against optima that are known."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Linear, Recorder, causes, sealed
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as vision

import jostle
from jostle.cli import main

MODEL = Linear((3, 16, 16))
X = torch.nn.functional.interpolate(
    torch.rand(24, 3, 4, 4, generator=torch.Generator().manual_seed(0)), size=16, mode="bicubic"
).clamp(0, 1)
Y = MODEL(X).argmax(1)


def warped(picture, angle=0.0, shift=(0.0, 0.0), zoom=0.0):
    return vision.affine(picture, -angle, list(shift), 1 + zoom, [0.0, 0.0], InterpolationMode.BILINEAR)


def compressed(picture, quality):
    file = io.BytesIO()
    vision.to_pil_image((picture * 255).round().byte()).save(file, "JPEG", quality=round(quality))
    return vision.pil_to_tensor(Image.open(file)) / 255


def noisy(picture, deviation):
    return (picture + deviation * torch.from_numpy(np.random.RandomState(0).standard_normal((3, 16, 16)))).clamp(0, 1)


REFERENCES = {
    "rotate": (40, lambda x, amount: warped(x, angle=amount)),
    "zoom": (0.5, lambda x, amount: warped(x, zoom=amount)),
    "shift": (3, lambda x, amount: warped(x, shift=amount)),
    "brightness": (0.8, lambda x, amount: vision.adjust_brightness(x, 1 + amount)),
    "contrast": (0.9, lambda x, amount: vision.adjust_contrast(x, 1 + amount)),
    "saturation": (0.9, lambda x, amount: vision.adjust_saturation(x, 1 + amount)),
    "hue": (0.4, vision.adjust_hue),
    "blur": (3, lambda x, sigma: vision.gaussian_blur(x, 2 * int(np.ceil(3 * sigma)) + 1, sigma or 1)),
    "noise": (0.4, noisy),
    "jpeg": (3, compressed),
}


def made_again(report, names):
    """Yield each example, with what the references make of its clean input and its reported parameters."""
    for index in (~report.robust).nonzero()[:, 0].tolist():
        picture = X[index]
        for name in names:
            picture = REFERENCES[name][1](picture, report.parameters[name][index].tolist())
        yield index, report.adversarial[index], picture.float()


@pytest.mark.parametrize("name", REFERENCES)
def test_an_example_is_what_the_reference_makes_of_its_parameters(name):
    report = jostle.evaluate(MODEL, X, Y, threat={name: REFERENCES[name][0]}, effort="quick")
    examples = list(made_again(report, [name]))
    assert len(examples) >= 2 and report.verdict == "consistent"
    for index, example, expected in examples:
        assert (example - expected).abs().max() < 2e-3
        assert MODEL(example[None]).argmax() == report.predicted[index] != Y[index]


def test_transforms_are_applied_in_the_stated_order_whatever_order_is_given():
    limits = {"blur": 1, "contrast": 0.3, "brightness": 0.3, "shift": 1}
    report = jostle.evaluate(MODEL, X, Y, threat=limits, effort="quick")
    examples = list(made_again(report, reversed_names := list(reversed(limits))))
    assert len(examples) > 5 and all((example - expected).abs().max() < 2e-3 for _, example, expected in examples)
    assert list(report.parameters) == reversed_names and "bilinear" in report.html()


@pytest.mark.parametrize("model", [MODEL, sealed(MODEL), sealed(lambda x: MODEL(x).argmax(1))])
def test_whatever_a_fine_grid_breaks_is_broken(model):
    grid = torch.cartesian_prod(torch.linspace(-6, 6, 9), *[torch.linspace(-0.5, 0.5, 5)] * 2).tolist()
    stands = torch.stack([MODEL(warped(X, angle, shift)).argmax(1) == Y for angle, *shift in grid]).all(0)
    report = jostle.evaluate(model, X if model is MODEL else X.numpy(), Y, threat={"rotate": 6, "shift": 0.5})
    assert 3 < stands.sum() < 21 and not (torch.as_tensor(report.robust) & ~stands).any()
    assert report.verdict == "consistent" and causes(report) == {"sampled_range"}


def veiled(pictures, density):
    return pictures + density[:, None, None, None] * (1 - pictures)


def test_a_function_of_ones_own_gets_the_known_optimum(tmp_path):
    model = Recorder(MODEL)
    report = jostle.evaluate(model, X, Y, threat={"veil": (veiled, {"density": (0, 0.3)})}, out=tmp_path)
    # The margins are linear in the density, so the worst case lies at the end of its range.
    assert torch.equal(report.robust, MODEL(veiled(X, torch.full((24,), 0.3))).argmax(1) == Y)
    assert 0 < report.robust_accuracy < 1 and "veil with density from 0 to 0.3" in str(jostle.load(tmp_path))


def test_float_examples_are_written_with_their_classes_and_parameters(tmp_path):
    report = jostle.evaluate(MODEL, X, Y, threat={"rotate": 20, "hue": 0.1}, effort="quick", out=tmp_path)
    listing, fallen = pd.read_csv(tmp_path / "examples/listing.csv"), ~report.robust
    assert np.array_equal(np.load(tmp_path / "examples/examples.npz")["x"], report.adversarial[fallen])
    assert listing.predicted.tolist() == MODEL(report.adversarial[fallen]).argmax(1).tolist()
    assert np.allclose(listing.rotate, report.parameters["rotate"][fallen], atol=1e-4)


def test_one_runs_examples_are_tried_on_another_model(tmp_path):
    first = jostle.evaluate(MODEL, X, Y, threat={"rotate": 20, "shift": 1}, out=tmp_path)
    examples = first.adversarial[~first.robust]

    def fooled_by_those_alone(x):
        nearest = torch.cdist(x.flatten(1), examples.flatten(1), p=float("inf")).amin(1)
        return (nearest < 1e-6).long()

    keywords = {"threat": {"rotate": 20, "shift": 1}, "effort": "quick", "seed": 1}
    without = jostle.evaluate(fooled_by_those_alone, X, Y * 0, **keywords)
    second = jostle.evaluate(fooled_by_those_alone, X, Y * 0, candidates=tmp_path, **keywords)
    assert torch.equal(second.robust, first.robust) and without.robust_accuracy >= second.robust_accuracy
    assert second.queries[~second.robust].sum() < without.queries[~second.robust].sum()


def test_the_curve_is_saved_as_svg_and_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("pictures.npz", x=X, y=Y)
    (tmp_path / "net.py").write_text("from test_transforms import MODEL\n")
    files = ["--svg", "curve.svg", "--csv", "curve.csv", "--out", "run"]
    assert main(["evaluate", "net.py:MODEL", "pictures.npz", "--threat", "hue", *files]) == 0
    curve, distances = pd.read_csv("curve.csv"), jostle.load("run").distance
    assert len(curve) > 5 and "<polyline" in (tmp_path / "curve.svg").read_text()
    for amount, accuracy in zip(curve.eps, curve.robust_accuracy):
        assert accuracy == pytest.approx(float((distances > amount + 1e-9).sum()) / 24)
    assert json.loads((tmp_path / "run/report.json").read_text())["examples"]["written"] > 5


@pytest.mark.parametrize(
    ("threat", "x", "words"),
    [
        ({"hue": 0.1}, X[:, :1], "these are grey"),
        ({"hue": 0.7}, X, "up to 0.5"),
        ({"jpeg": 30.5}, X, "whole number"),
        ({"shift": "200%"}, X, "share such as"),
        ({"blur": -1}, X, "sigma in pixels"),
        ({"veil": (veiled, {"density": 0.3})}, X, "range of each keyword"),
        ({"veil": (lambda x, density: x[:, :1], {"density": (0, 1)})}, X, "shape that it was given"),
    ],
)
def test_what_does_not_suit_is_refused(threat, x, words):
    with pytest.raises(jostle.InputError, match=words):
        jostle.evaluate(Linear(x.shape[1:]), x, Y, threat=threat)
