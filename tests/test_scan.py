"""A scan is checked on models whose weakest threat is known."""

import gc
import json
import xml.etree.ElementTree as ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Failing, Recorder
from sklearn.tree import DecisionTreeClassifier
from test_page import CHROMIUM, HOSTILE, look_at
from test_rotation import spots
from torch import nn

import jostle
from jostle.cli import main

ANGLES = torch.tensor([3.0, 4, 5, 6, 7, 8, 9, 10, -3, -4, -5, -6, -7, -8, -9, -10])
X, Y = spots(ANGLES)[:, :, 8:23, 22:], (ANGLES > 0).long()
HEIGHTS = (7 - torch.arange(15))[:, None]


class AboveTheMiddle(nn.Module):
    def forward(self, x):
        height = (x.mean(1) * HEIGHTS).sum((1, 2))
        return torch.stack([-height, height], 1)


MODEL = AboveTheMiddle()


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return jostle.scan(MODEL, X, Y, name=HOSTILE, class_names=["low", HOSTILE], out=tmp_path_factory.mktemp("scan"))


def test_the_threat_that_does_most_harm_comes_first(scan):
    rows = {row.name: row for row in scan.rows}
    assert scan.rows[0].name == "shift" and scan.verdict == "consistent"
    assert rows["brightness"].lost == rows["blur"].lost == 0 < rows["shift"].lost
    heights = (10 * ANGLES.deg2rad().sin()).abs()
    assert torch.allclose(scan.reports["shift"].distance.float(), heights, rtol=0.15)
    assert {"linf", "l2", "l1", "l0", "rotate", "jpeg", "patch"} < set(rows)
    assert {row.name for row in scan.rows if row.may_be_worse} == {"l0", "l1", "patch"}
    assert set(scan.left_out) == {"hue", "saturation"} and "grey" in scan.left_out["hue"]


def test_its_files_agree_with_it(scan):
    rows = json.loads(scan.json())["rows"]
    assert [row["name"] for row in rows] == [row.name for row in scan.rows]
    assert len(ElementTree.fromstring(scan.svg()).findall(".//{*}polyline")) == len(rows)
    assert {line.split(",")[0] for line in scan.csv().splitlines()[1:]} == set(scan.reports)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.parametrize("width", [360, 1280])
def test_the_page(scan, width, tmp_path):
    assert "default-src 'none'; img-src data:; style-src 'unsafe-inline'" in scan.html()
    seen = look_at(scan.html(), width, tmp_path)
    assert "Shift does most harm" in seen["text"] and len(seen["pictures"]) >= 12
    assert len(seen["lines"]) == len(scan.rows)


def test_a_stopped_scan_resumes_with_its_finished_threats(scan, tmp_path):
    whole, events = Failing(MODEL), []
    expected = jostle.scan(whole, X, Y, progress=events.append)
    assert [event.done for event in events] == sorted(event.done for event in events)
    assert events[-1].done == events[-1].total
    model = Failing(MODEL, whole.rows // 2, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        jostle.scan(model, X, Y, out=tmp_path)
    model.left, model.rows = np.inf, 0
    resumed = jostle.scan(model, X, Y, out=tmp_path)
    assert model.rows < 0.75 * whole.rows and resumed.json() == expected.json() == jostle.load(tmp_path).json()


def test_a_cap_holds_for_the_whole_scan():
    model = Recorder(MODEL)
    jostle.scan(model, X, Y, max_queries=5000)
    assert 1000 < len(model.rows) <= 5000


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(jostle.InputError, match="not from a jostle scan"):
        jostle.scan(MODEL, X, Y, out=tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_tables_rows_are_its_columns():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["age", "debt", "income"])
    labels = frame.debt > 0
    scan = jostle.scan(DecisionTreeClassifier().fit(frame, labels), frame, labels)
    assert [row.name for row in scan.rows] == ["debt", "age", "income"]
    assert scan.rows[0].lost > 0 == scan.rows[1].lost == scan.rows[2].lost
    moved = scan.reports["debt"].adversarial
    assert moved.age.tolist() == pytest.approx(frame.age.tolist()) and (moved.debt != frame.debt).any()


class Mirrored(AboveTheMiddle):
    """This gives the same clean answers, but takes a dim picture for the other class."""

    def forward(self, x):
        return super().forward(x) * (x.amax((1, 2, 3))[:, None] - 0.6)


def test_from_the_command_line_to_verify_and_compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("spots.npz", x=X, y=Y)
    (tmp_path / "net.py").write_text("from test_scan import *\nold, new = MODEL, Mirrored()\n")
    assert main(["scan", "net.py:old", "spots.npz", "--dry-run"]) == 0 and "queries" in capsys.readouterr().out
    assert [main(["scan", f"net.py:{name}", "spots.npz", "--out", name]) for name in ("old", "new")] == [0, 0]
    assert main(["verify", "old", "net.py:old"]) == 0 and main(["verify", "new", "net.py:old"]) == 1
    assert main(["compare", "old", "new"]) == 1 and main(["compare", "old", "new/rotate"]) == 2
    assert "brightness" in jostle.compare("old", "new").worse_in
    assert "brightness" in jostle.compare("new", "old").better_in


def test_a_scan_of_texts_says_where_its_search_was_partial():
    texts = ["win money now", "see you at the station later"] * 2
    scan = jostle.scan(lambda batch: ["money" in text for text in batch], texts, [True, False] * 2)
    assert set(scan.reports) == {"edits", "typos", "lookalikes", "invisible"}
    assert all(row.lost == 0.5 for row in scan.rows) and "a stronger search may find more" in str(scan)


@pytest.mark.parametrize("keywords", [{"eps": 0.01}, {"threat": "rotate"}, {"norm": "l1"}])
def test_a_finished_run_frees_its_inputs_without_waiting_for_a_collection(keywords, tmp_path):
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        jostle.evaluate(MODEL, X, Y, effort="survey", out=tmp_path, **keywords)
        gc.collect()
        assert not [one for one in gc.garbage if type(one) is torch.Tensor and one.shape[1:] == X.shape[1:]]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
