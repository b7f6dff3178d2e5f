"""The summary in a terminal reads as plain words."""

import numpy as np
import pytest
import torch
from helpers import linear_case
from PIL import Image

import jostle
from jostle.cli import main

MODEL, X, _ = linear_case(shape=(3, 8, 8), count=6)


def test_a_long_row_is_wrapped_and_kept_whole():
    threat = {"rotate": 5, "shift": 1, "zoom": 0.1, "brightness": 0.1, "contrast": 0.1, "saturation": 0.1, "hue": 0.1}
    report = jostle.evaluate(MODEL, X, threat=threat, effort="quick")
    rows = str(report).split("\n\n")[1]
    assert max(map(len, rows.splitlines())) <= 100
    assert report._wording.what_was_searched().replace(" ", "") in "".join(rows.split())


@pytest.mark.parametrize(
    ("threat", "words"),
    [
        ({"eps": 1 / 255}, "up to 1 grey level,"),
        ({"eps": 2 / 255}, "up to 2 grey levels,"),
        ({"eps": 1, "norm": "l0"}, "1 pixel changed"),
    ],
)
def test_one_of_a_thing_is_singular(threat, words):
    assert words in str(jostle.evaluate(MODEL, (X * 255).round() / 255, levels=256, effort="quick", **threat))


def test_no_surrogate_is_suggested_once_every_input_is_broken():
    def called(rows):
        return MODEL(torch.from_numpy(rows)).detach().numpy()

    broken, unbroken = (jostle.evaluate(called, X.numpy(), eps=eps, effort="quick") for eps in (0.9, 1e-5))
    assert broken.robust_accuracy == 0 and "surrogate" not in str(broken)
    assert "passed as a surrogate" in " ".join(str(unbroken).split())


def test_labels_in_a_csv_file_are_told_where_to_go(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    Image.fromarray(np.zeros((8, 8, 3), np.uint8)).save("photos/a.png")
    (tmp_path / "labels.csv").write_text("file,label\na.png,0\n")
    (tmp_path / "net.py").write_text("def model(x):\n    return x.flatten(1)[:, :2]\n")
    assert main(["evaluate", "net.py:model", "photos", "--labels", "labels.csv", "--eps", "4/255"]) == 2
    assert "put it in their folder as labels.csv" in capsys.readouterr().err
