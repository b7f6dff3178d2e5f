"""A run on disk: it resumes to the same result, refuses what does not belong, and can be checked again."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from helpers import Failing, Linear, linear_case

import jostle
from jostle.runs.store.folder import LOCK, RunFolder

MODEL, X, Y = linear_case(count=300)
SETTINGS = {"eps": [0.01, 0.02], "effort": "quick"}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("whole"), Failing(MODEL)
    return folder, jostle.evaluate(model, X, Y, out=folder, **SETTINGS), model.rows


def resumes(folder, whole, most):
    _, expected, rows = whole
    model = Failing(MODEL)
    report = jostle.evaluate(model, X, Y, out=folder, **SETTINGS)
    assert report.json() == expected.json() and torch.equal(report.adversarial, expected.adversarial)
    assert model.rows <= most * rows


@pytest.mark.parametrize("share", [0.1, 0.45, 0.8])
@pytest.mark.parametrize(("error", "raised"), [(KeyboardInterrupt,) * 2, (RuntimeError, jostle.ModelError)])
def test_resumes_after_an_interruption(tmp_path, whole, share, error, raised):
    with pytest.raises(raised):
        jostle.evaluate(Failing(MODEL, share * whole[2], error), X, Y, out=tmp_path, **SETTINGS)
    resumes(tmp_path, whole, 1.1 - share)


def test_resumes_after_kill_9(tmp_path, whole):
    program = (
        "import os, jostle, helpers\n"
        "model, x, y = helpers.linear_case(count=300)\n"
        f"dying = helpers.Failing(model, {0.7 * whole[2]}, lambda _: os.kill(os.getpid(), 9))\n"
        f"jostle.evaluate(dying, x, y, out={str(tmp_path)!r}, **{SETTINGS})"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent).returncode == -signal.SIGKILL
    with pytest.raises(jostle.InputError, match="not finished"):
        jostle.load(tmp_path)
    resumes(tmp_path, whole, 0.55)


def test_resumes_after_a_full_disk(tmp_path, whole, monkeypatch):
    writes = iter(range(5))

    def fsync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        jostle.evaluate(Failing(MODEL), X, Y, out=tmp_path, **SETTINGS)
    resumes(tmp_path, whole, 0.95)


def test_a_finished_run_is_not_repeated(whole):
    resumes(whole[0], whole, 0.01)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": Failing(Linear((3, 6, 6), seed=1))}, "the model"),
        ({"x": X * 0.99}, "the data"),
        ({"y": Y.roll(1)}, "the labels"),
        ({"eps": [0.01, 0.03]}, "eps"),
        ({"seed": 1}, "the seed"),
    ],
)
def test_refuses_another_run(whole, change, named):
    before = (whole[0] / "report.json").read_bytes()
    with pytest.raises(jostle.InputError, match=f"What changed: .*{named}"):
        jostle.evaluate(**{"model": Failing(MODEL), "x": X, "y": Y, "out": whole[0]} | SETTINGS | change)
    assert (whole[0] / "report.json").read_bytes() == before


def test_refuses_a_second_writer(tmp_path):
    with FileLock(tmp_path / LOCK), pytest.raises(jostle.InputError, match="Another run"):
        jostle.evaluate(MODEL, X, Y, out=tmp_path, **SETTINGS)


@pytest.mark.parametrize("name", ["report.html", "report.json", "run.json", "examples.csv"])
def test_leaves_other_peoples_files_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(jostle.InputError, match="another folder"):
        jostle.evaluate(MODEL, X, Y, out=tmp_path, **SETTINGS)
    assert (tmp_path / name).read_text() == "{}"


def test_load_gives_the_same_report(whole):
    folder, report, _ = whole
    loaded = jostle.load(folder)
    assert loaded.json() == report.json() and loaded.html() == report.html()
    assert torch.equal(loaded.adversarial, report.adversarial)
    assert {path.suffix for path in folder.rglob("*.*")} - {".lock"} == {
        ".json",
        ".html",
        ".safetensors",
        ".npz",
        ".csv",
    }


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 4}))
    with pytest.raises(jostle.InputError, match="newer jostle"):
        jostle.load(tmp_path)


def test_verify_confirms_and_catches(tmp_path):
    report = jostle.evaluate(MODEL, X[:50], Y[:50], out=tmp_path, **SETTINGS)
    broken = (~report.robust).nonzero()[:, 0].tolist()
    assert len(broken) > 10 and jostle.verify(tmp_path, MODEL).confirmed == broken

    folder = RunFolder(tmp_path)
    shard = folder.get(0)
    shard.outcomes.best[broken[0]] = X[broken[0]]
    shard.outcomes.best[broken[1], 0, 0, 0] += 0.05
    folder.put(0, shard, finished=True)
    recount = jostle.verify(tmp_path, MODEL)
    assert (recount.not_fooling, recount.outside_threat, recount.passed) == (broken[:1], broken[1:2], False)
