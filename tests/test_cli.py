import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from jostle.cli import main

MODELS = """
import torch
net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
net.load_state_dict(torch.load("weights.pt"))
calls = []

def build():
    return net

def constant(x):
    return torch.eye(10)[[0] * len(x)]

def other(x):
    return net(x).roll(1, 0)

def mortal(x):
    calls.append(1)
    assert len(calls) < 20
    return net(x)
"""


@pytest.fixture(autouse=True)
def project(digits, tmp_path, monkeypatch):
    net, x, y = digits
    monkeypatch.chdir(tmp_path)
    torch.save(net.state_dict(), "weights.pt")
    np.savez("test.npz", x=x, y=y)
    (tmp_path / "models.py").write_text(MODELS)


def run(command):
    return main(command.split())


def test_every_way_to_name_a_torch_model_gives_one_figure(digits, tmp_path):
    torch.export.save(torch.export.export(digits[0], (digits[1][:16],)), "net.pt2")
    figures = set()
    for number, model in enumerate(["models.py:net", "models:build", "net.pt2"]):
        assert run(f"evaluate {model} test.npz --eps 20/255 --effort quick --out run{number}") == 0
        figures.add(json.loads((tmp_path / f"run{number}/report.json").read_text())["robust_accuracy"])
    assert len(figures) == 1 and 0.2 < figures.pop() < 0.8
    assert run("verify run0 net.pt2") == 0 and run("verify run0 models.py:other") == 1


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("models.py:net test.npz --eps 0.08 --min-robust-accuracy 0.2", 0, "Gate: passed"),
        ("models.py:net test.npz --eps 0.02,0.08 --min-robust-accuracy 80%", 1, "Gate: failed"),
        ("models.py:net test.npz --eps 0.08 --budget 20 --min-robust-accuracy 0", 3, "Run again with a budget of"),
        ("models.py:constant test.npz --eps 0.08 --budget 200", 3, "same answer"),
        ("models.py:mortal test.npz --eps 0.08 --out run", 3, "Finished work is kept"),
        ("models.py:net test.npz --eps 8", 2, "8/255"),
        ("models.py:net test.npz --min-robust-accuracy 0.5", 2, "--eps"),
        ("models.py:nett test.npz --eps 0.1", 2, "It has: net"),
        ("models.py:net absent.npz --eps 0.1", 2, "no file"),
        (
            "weights.pt test.npz --eps 0.1",
            2,
            "give the file with --weights" if torch.__version__ >= "2.6" else "safely",
        ),
        ("models.py:net test.npz --eps 0.1 --rate 5", 2, "not a URL"),
    ],
)
def test_exit_statuses(capsys, arguments, status, words):
    assert run(f"evaluate {arguments} --effort quick") == status
    assert words in " ".join(" ".join(capsys.readouterr()).split())


def test_a_missing_extra_is_named(capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (tmp_path / "m.onnx").touch()
    assert run("evaluate m.onnx test.npz --eps 0.1") == 2 and ".[onnx]" in capsys.readouterr().err


def test_the_demo_breaks_what_pgd_calls_robust(tmp_path):
    assert run("demo --out run") == 0
    report = json.loads((tmp_path / "run/report.json").read_text())
    assert report["verdict"] == "masked" and report["pgd_accuracy"] > 0.9 and report["robust_accuracy"] < 0.15


def test_help_does_not_import_torch():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jostle", "--help"], capture_output=True, text=True
    )
    assert "evaluate" in shown.stdout and "jostle.cli" in shown.stderr and "torch" not in shown.stderr
