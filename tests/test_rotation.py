"""`threat={"rotate": …}`, against Pillow's rotation and against angles that are known."""

import json
import math

import numpy as np
import pytest
import torch
from helpers import Recorder, causes, sealed
from PIL import Image
from torch import nn

import jostle
from jostle.cli import main
from jostle.runs.store import files
from jostle.runs.store.schema import ShardFacts

HEIGHT, WIDTH = 31, 41
ANGLES = torch.tensor([5.0, 12, 19, 26, 40, -8, -17, -33])  # Each picture's spot lies so far from the horizontal.
UP, RIGHT = torch.meshgrid(HEIGHT // 2 - torch.arange(HEIGHT), torch.arange(WIDTH) - WIDTH // 2, indexing="ij")


def spots(angles):
    up, right = (10 * side(angles.deg2rad())[:, None, None] for side in (torch.sin, torch.cos))
    return torch.exp(-((UP - up) ** 2 + (RIGHT - right) ** 2) / 6)[:, None]


class AboveTheMiddle(nn.Module):
    def forward(self, x):
        height = (x.float().mean(1) * UP).sum((1, 2))
        return torch.stack([-height, height], 1) / 50


MODEL, X, Y = AboveTheMiddle(), spots(ANGLES), (ANGLES > 0).long()


def turned(picture, angle):
    return np.array(Image.fromarray(picture.numpy()).rotate(angle, Image.Resampling.BILINEAR))


@pytest.mark.parametrize("model", [MODEL, sealed(MODEL), sealed(lambda x: MODEL(x).argmax(1))])
def test_just_the_inputs_within_the_angle_fall(model):
    report = jostle.evaluate(model, X if model is MODEL else X.numpy(), Y, threat={"rotate": 20})
    assert report.robust.tolist() == (ANGLES.abs() > 20).tolist()
    assert report.verdict == "consistent" and causes(report) == {"sampled_range"}
    assert abs(report.parameters["rotate"]).max() <= 20 and "rotation up to 20°" in str(report)


def test_an_example_is_what_pillow_makes_of_its_angle():
    report = jostle.evaluate(MODEL, X, Y, threat={"rotate": 45})
    for clean, example, angle in zip(X, report.adversarial, report.parameters["rotate"].tolist()):
        assert np.abs(turned(clean[0], angle) - example[0].numpy()).max() < 1e-3
    assert report.changes[0] == "turned 45° clockwise" and report.changes[5] == "turned 45° anticlockwise"


def test_a_narrow_weakness_inside_the_range_is_found():
    def blind_at_one_angle(x):
        angle = torch.atan2((x[:, 0] * UP).sum((1, 2)), (x[:, 0] * RIGHT).sum((1, 2))).rad2deg()
        return ((angle - 1.3).abs() < 0.2).long()

    report = jostle.evaluate(blind_at_one_angle, X, torch.zeros(8, dtype=torch.long), threat={"rotate": 30})
    assert report.robust.tolist() == ((ANGLES - 1.3).abs() > 30).tolist()


def test_with_no_amount_the_smallest_angle_is_found():
    report = jostle.evaluate(MODEL, X, Y, threat="rotate")
    assert torch.allclose(report.distance.float(), ANGLES.abs(), rtol=0.02)
    assert "smallest rotation" in str(report) and "°" in report.html()


@pytest.mark.parametrize("method", ["auto", "pgd", "apgd"])
def test_attack_returns_pictures(method):
    result = jostle.attack(MODEL, X, Y, threat={"rotate": 20}, method=method, budget=100)
    assert result.success.tolist() == (ANGLES.abs() < 20).tolist() and result.distance.max() <= 20
    assert torch.equal(MODEL(result.adversarial).argmax(1) != Y, result.success)


def test_the_corners_are_black_in_any_layout_and_scale():
    white = torch.ones(2, HEIGHT, WIDTH, 3)
    for x, keywords, black in [
        ((white * 255).byte(), {"bounds": (0, 255)}, 0),
        (white, {"bounds": (-1, 1)}, -1),
        (white * 3, {"mean": 0.25, "std": 0.25}, -1),
    ]:
        model = Recorder(lambda rows: torch.stack([rows.float().mean((1, 2, 3)), rows.new_zeros(len(rows)) - 5.0], 1))
        jostle.attack(model, x, [0, 0], threat={"rotate": 30}, budget=4, output="logits", **keywords)
        last = model.batches[1]
        assert last.dtype == x.dtype and (last[:, 0, 0] == black).all() and torch.equal(last[:, 15, 20], x[:, 15, 20])


def test_from_the_command_line_to_verify_and_compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("spots.npz", x=(X * 255).round().byte(), y=Y)
    (tmp_path / "net.py").write_text("from test_rotation import MODEL\n")
    command = [
        "evaluate",
        "net.py:MODEL",
        "spots.npz",
        "--bounds",
        "0,1",
        "--threat",
        "rotate=20",
        "--min-robust-accuracy",
        "0.5",
        "--out",
    ]
    assert main([*command, "run"]) == main([*command, "run"]) == main([*command, "again"]) == 1
    assert json.loads((tmp_path / "run/report.json").read_text())["examples"]["written"] == 5
    assert "turned 20° clockwise" in (tmp_path / "run/report.html").read_text()
    assert main(["verify", "run", "net.py:MODEL"]) == main(["compare", "run", "again"]) == 0
    assert "5 of 5 stored examples confirmed" in capsys.readouterr().out
    assert main([*command, "run", "--threat", "rotate=10"]) == 2


@pytest.mark.parametrize("tensor", ["parameters", "best"])
def test_verify_refuses_an_example_that_its_angle_does_not_explain(tensor, tmp_path):
    jostle.evaluate(MODEL, X, Y, threat={"rotate": 20}, out=tmp_path)
    path = tmp_path / "shards/000000.safetensors"
    file = files.read_tensors(path)
    file.tensors[tensor][0] *= 0.5
    files.write_tensors(path, file.tensors, files.decoded(path, file.facts, ShardFacts))
    assert jostle.verify(tmp_path, MODEL).outside_threat == [0]


def test_a_budget_too_small_to_cover_the_range_is_inconclusive():
    report = jostle.evaluate(MODEL, X, Y, threat={"rotate": 20}, budget=20)
    assert report.verdict == "inconclusive" and causes(report) == {"not_converged"}


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"eps": 0.1}, "eps is for a norm ball"),
        ({"norm": "l2"}, "norm is for a norm ball"),
        ({"prove": True}, "Leave prove out"),
        ({"surrogate": MODEL}, "no use for a surrogate"),
        ({"bounds": (0, math.inf)}, "black and white"),
        ({"threat": {"rotate": 200}}, "up to 180"),
        ({"threat": {"rotate": math.nan}}, "up to 180"),
        ({"threat": {"twirl": 2}}, "Choose one of: rotate, zoom"),
        ({"threat": 30}, "Pass a dict"),
        ({"x": X.flatten(1)}, "threat is for pictures"),
    ],
)
def test_what_cannot_take_effect_is_refused(keywords, words):
    with pytest.raises(jostle.InputError, match=words):
        jostle.evaluate(**{"model": MODEL, "x": X, "y": Y, "threat": {"rotate": 20}} | keywords)
